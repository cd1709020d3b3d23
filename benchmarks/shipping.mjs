// Run a bundle's model.onnx in Node, 32 rows at a time: node shipping.mjs BUNDLE ROWS.json
import { existsSync, readFileSync } from "node:fs";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { Tokenizer } from "tokenizers";

const [bundle, file] = process.argv.slice(2);
const read = (path) => JSON.parse(readFileSync(path));
const open = (name) => existsSync(`${bundle}/${name}.json`) && Tokenizer.fromFile(`${bundle}/${name}.json`);
const session = await InferenceSession.create(`${bundle}/model.onnx`);
const target = open("tokenizer");
const tokenizers = { "": open("source-tokenizer") || target, second_: open("second-tokenizer") };
const rows = read(file), columns = Object.entries(read(`${bundle}/bundle.json`).inputs.columns);

function padded(lists) {
  const width = Math.max(...lists.map((list) => list.length));
  const flat = lists.flatMap((list) => [...list, ...Array(width - list.length).fill(0)]);
  return new Tensor("int64", flat.map(BigInt), [lists.length, width]);
}

async function textFeeds(texts) {
  const feeds = { code_points: padded(texts.map((text) => [...text].map((one) => one.codePointAt(0)))) };
  for (const [prefix, tokenizer] of Object.entries(tokenizers).filter(([, one]) => one)) {
    const encoded = await tokenizer.encodeBatch(texts);
    feeds[`${prefix}input_ids`] = padded(encoded.map((one) => one.getIds()));
    feeds[`${prefix}attention_mask`] = padded(encoded.map((one) => one.getAttentionMask()));
    feeds[`${prefix}token_type_ids`] = padded(encoded.map((one) => one.getTypeIds()));
  }
  return feeds;
}

for (let start = 0; start < rows.length; start += 32) {
  const batch = rows.slice(start, start + 32), feeds = {};
  for (const [name, type] of columns) {
    const cells = batch.map((row) => row[name]), strings = cells.map((cell) => String(cell ?? "").trim());
    if (type === "text") Object.assign(feeds, await textFeeds(strings));
    else if (type === "category") feeds[name] = new Tensor("string", strings);
    else feeds[name] = new Tensor("float64", cells.map((cell) => cell ?? NaN));
  }
  const found = await session.run(Object.fromEntries(session.inputNames.map((name) => [name, feeds[name]])));
  for (let row = 0; row < batch.length; row++) {
    if (found.output_ids) {
      const [, beams, length] = found.output_ids.dims, first = row * beams * length;
      const ids = [...found.output_ids.data.slice(first, first + length)].map(Number).filter((id) => id > 1);
      console.log(JSON.stringify([await target.decode(ids, false), found.scores.data[row * beams]]));
    } else {
      console.log(JSON.stringify([String(found.prediction.data[row]), found.confidence.data[row]]));
    }
  }
}
