// Drawing one prediction. Users' text is inserted only as text nodes, so it is never parsed as HTML.
const MASK = /[\[［【]\s?(?:mask|ｍａｓｋ)\s?[\]］】]|<mask>/i, MOST_BARS = 8;
const NEGLIGIBLE = 0.02;  // Of the largest amount in an explanation.
const say = (id, values = {}) => TEXTS[id].replace(/{(\w+)}/g, (_, name) => values[name]);
const quoted = text => say("quoted", {text});
const listed = names => names.map(quoted).join(" ");

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const line = (className, ...children) => make("p", {className}, ...children);
const heading = text => make("h2", {}, text);

function readable(value) {
  const digits = Math.abs(value) >= 1000 ? {maximumFractionDigits: 0} : {maximumSignificantDigits: 4};
  return value.toLocaleString("en", digits);
}
const percent = share => `${(100 * share).toFixed(1)}%`;
const chance = share => share < 0.001 ? "<0.1%" : share > 0.999 ? ">99.9%" : percent(share);

// One line of a chart. `share` is the bar's signed part of the full width.
function barCells(name, value, share, className = "") {
  const bar = make("div", {className: share < 0 ? "bar down" : "bar"});
  bar.style.width = percent(Math.abs(share) || 0);
  return [make("bdi", {className}, name), make("span", {className: `value ${className}`}, value), bar];
}

// `rows` are [name, value] pairs, the largest first. A value of `full` fills the width.
function bars(rows, format, full) {
  const cells = rows.slice(0, MOST_BARS).flatMap(([name, value]) => barCells(name, format(value), value / full));
  const rest = rows.length > MOST_BARS ? [line("quiet", say("more", {rest: rows.length - MOST_BARS}))] : [];
  return [make("div", {className: "bars"}, ...cells), ...rest];
}

// Draws the stretch of `points` between two offsets. An inner span lies inside its outer one; one that crosses it is split.
function marked(points, spans, from, to) {
  const nodes = [], first = span => Math.max(span.start, from), last = span => Math.min(span.end, to);
  while ((spans = spans.filter(span => first(span) < last(span))).length) {
    const outer = spans.reduce((a, b) => (first(a) - first(b) || last(b) - last(a)) <= 0 ? a : b);
    spans = spans.filter(span => span !== outer);
    const mark = make("mark", {className: outer.className ?? ""}, ...marked(points, spans, first(outer), last(outer)));
    if (outer.type) mark.append(make("small", {}, outer.type));
    nodes.push(points.slice(from, first(outer)).join(""), mark);
    from = last(outer);
  }
  return [...nodes, points.slice(from, to).join("")];
}

// The offsets of `spans` count code points, as Python does.
const highlighted = (text, spans, className = "text") => line(className, ...marked(Array.from(text), spans, 0, Infinity));

function filledMasks(filled, text) {
  const [first, ...parts] = text.split(MASK), shown = line("text", first);
  let done = first.length;
  parts.forEach((part, place) => {
    const end = place === parts.length - 1 ? filled.length - part.length : filled.indexOf(part, done + 1);
    shown.append(make("mark", {}, filled.slice(done, end)), part);
    done = end + part.length;
  });
  return [shown];
}

function entities(found, text) {
  if (!found.length) return [line("answer", say("noEntity"))];
  const rows = found.map(one => [`${one.text} · ${one.type}`, one.confidence]);
  return [highlighted(text, found, "text entities"), heading(say("found", {number: found.length})), ...bars(rows, chance, 1)];
}

function answerInPassage({prediction, prediction_start: start, prediction_end: end, confidence}, texts) {
  const passage = texts.toSorted((a, b) => b.length - a.length)
    .find(text => Array.from(text).slice(start, end).join("") === prediction);
  const shown = [line("answer", prediction || say("noAnswer")), line("quiet", say("confidence", {value: chance(confidence)}))];
  return prediction && passage ? [...shown, highlighted(passage, [{start, end}])] : shown;
}

// From the starting value to the result. Each amount is a step between rounded running totals, so they add up as shown.
function columnReasons(columns, start, total, isShare) {
  const largest = Math.abs(columns[0].amount), size = Math.max(Math.abs(start), Math.abs(total), largest) || 1;
  const digits = isShare ? 1 : Math.min(20, Math.max(0, 3 - Math.floor(Math.log10(size))));
  const units = value => Math.round(value * (isShare ? 100 : 1) * 10 ** digits);
  const written = (count, signDisplay = "negative") => (count / 10 ** digits)
    .toLocaleString("en", {minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay}) + (isShare ? "%" : "");
  const shown = columns.slice(0, MOST_BARS), others = columns.length - shown.length;
  let sum = start;
  const steps = shown.map(({input, amount}) => [input, -units(sum) + units(sum += amount)]), rest = units(total) - units(sum);
  if (others || rest) steps.push([others ? say("otherInputs", {number: others}) : say("rest"), rest]);
  const full = Math.max(...steps.map(([, step]) => Math.abs(step)));
  return [
    make("div", {className: "bars sums"}, ...barCells(say("start"), written(units(start)), 0, "sum"),
      ...steps.flatMap(([name, step]) => barCells(name, written(step, "exceptZero"), step / full)),
      ...barCells(say("total"), written(units(total)), 0, "sum")),
    line("quiet", say("startMeans")),
  ];
}

function wordReasons(words, row, total, isShare, isLong) {
  const least = Math.max(NEGLIGIBLE * Math.abs(words[0].amount), 0.0005 * (isShare ? 1 : Math.abs(total)));
  const top = words.filter(one => Math.abs(one.amount) > least);
  if (!top.length) return [line("quiet", say("noWords"))];
  const signed = amount => (amount > 0 ? "+" : "") + (isShare ? percent(amount) : readable(amount));
  const texts = [...Map.groupBy(top, one => one.column)].map(([column, own]) =>
    highlighted(row[column], own.map(word => ({...word, className: word.amount > 0 ? "up" : "down"}))));
  return [
    line("quiet", say("words")), ...bars(top.map(one => [one.input, one.amount]), signed, Math.abs(top[0].amount)),
    ...isLong ? [make("details", {}, make("summary", {}, say("wholeText")), ...texts)] : texts,
  ];
}

// `name` is the class whose probability is explained. A number has none.
function reasons({explanation, base_value: start, passage}, row, total, name) {
  if (!explanation?.length) return [line("quiet", say("noReasons"))];
  const {words, columns} = Object.groupBy(explanation, one => one.column ? "words" : "columns"), isShare = name !== undefined;
  const isLong = passage && !Object.values(row).some(text => text?.trim() === passage.trim());
  return [
    heading(isShare ? say("reasonsFor", {name: quoted(name)}) : say("reasons")),
    ...columns ? columnReasons(columns, start, total, isShare) : [],
    ...words ? wordReasons(words, row, total, isShare, isLong) : [],
    ...isLong ? [heading(say("passage")), line("text passage", passage)] : [],
  ];
}

// The server's --min-precision, if it has one, decides whether a person should check. Otherwise an empty set does.
function verdict({prediction, prediction_set: set, accepted, accepted_parent, prediction_parent}, answer) {
  const isUnsure = accepted === undefined ? set?.length === 0 && [prediction].flat().length > 0 : !accepted;
  if (!isUnsure) return [line("answer", answer), ...accepted ? [line("", say("accepted"))] : []];
  const parent = accepted_parent ? [line("", say("parentAccepted", {name: quoted(prediction_parent)}))] : [];
  return [line("answer unsure", say("unsure")), ...parent, line("quiet", say("guess", {name: quoted(answer)}))];
}

function classesOrNumber(record, row) {
  const {prediction, lower, upper, prediction_set: set} = record, share = `${100 * COVERAGE}%`;
  const classes = Object.entries(record).filter(([key]) => key.startsWith("probability_"))
    .map(([key, value]) => [key.slice("probability_".length), value]).sort((a, b) => b[1] - a[1]);
  const isSeveral = Array.isArray(prediction), isNumber = !classes.length && typeof prediction === "number";
  const answer = isSeveral ? prediction.join(" · ") || say("noLabel") : isNumber ? readable(prediction) : String(prediction);
  const [name, total] = isNumber ? [undefined, prediction] : isSeveral ? classes[0] : [answer, record.confidence];
  return [
    ...verdict(record, answer),
    ..."prediction_parent" in record ? [line("quiet", say("parent", {name: quoted(record.prediction_parent), value: chance(record.confidence_parent)}))] : [],
    ...record.confidence < classes[0]?.[1] ? [line("quiet", say("notLikeliest"))] : [],
    ...lower === undefined ? [] : [line("quiet", say("interval", {low: readable(lower), high: readable(upper), share}))],
    ...set?.some(one => ![prediction].flat().includes(one)) ? [line("quiet", say("set", {names: listed(set), share}))] : [],
    ...classes.length ? [heading(say("probabilities")), ...bars(classes, chance, 1)] : [],
    ...classes.length || isNumber ? reasons(record, row, total, name) : [],
  ];
}

// Each column has a `name` and `cells`. No cell wraps, so a wide table scrolls in its own box.
function table(columns) {
  const cell = (tag, column, value) =>
    make(tag, {className: column.is_added ? "added" : ""}, typeof value === "number" ? readable(value) : value ?? "");
  const rows = columns[0].cells.map((_, place) => make("tr", {}, ...columns.map(one => cell("td", one, one.cells[place]))));
  const header = make("tr", {}, ...columns.map(one => cell("th", one, one.name)));
  return make("div", {className: "table", tabIndex: 0}, make("table", {}, header, ...rows));
}

function forecastTable(records) {
  return [table(Object.keys(records[0]).map(name => {
    const cells = records.map(record => record[name]);
    if (!["prediction", "lower", "upper"].includes(name)) return {name, cells: cells.map(cell => String(cell ?? ""))};
    return {name: say(name, {share: `${100 * COVERAGE}%`}), cells, is_added: true};
  }))];
}

function matchedRow({match_row: row, match_text: text, score, accepted, ...cells}, className) {
  const filled = Object.entries(cells).filter(([, cell]) => cell !== null && cell !== "");
  const shown = cell => typeof cell === "object" ? JSON.stringify(cell) : String(cell);
  return make("div", {className: accepted === false ? "match quiet" : "match"}, line(className, text),
    ...filled.map(([name, cell]) => line("text", make("small", {className: "hint"}, name.slice("match_".length)), shown(cell))),
    make("small", {className: "hint"}, say("matchScore", {row, value: score.toFixed(3)})));
}

function nearestRows({prediction, matches}) {
  const others = matches.slice(prediction === null ? 0 : 1).map(one => matchedRow(one, "name"));
  const best = prediction === null ? line("answer unsure", say("noMatch")) : matchedRow(matches[0], prediction.length > 60 ? "text" : "answer");
  return [best, ...others.length ? [heading(say("nearest")), ...others] : []];
}

function drawAnswer(task, record, row) {
  const texts = Object.values(row).map(cell => String(cell ?? "")), {prediction} = record;
  if (task === "pretrain") return filledMasks(prediction, texts[0]);
  if (task === "tag") return entities(prediction, texts[0]);
  if (task === "answer") return answerInPassage(record, texts);
  if (task === "match") return nearestRows(record);
  if (task !== "embed") return classesOrNumber(record, row);
  return [line("answer", say("vector", {number: prediction.length})), line("quiet", prediction.map(readable).join(", "))];
}
