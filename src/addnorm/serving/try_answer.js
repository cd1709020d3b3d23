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

function readable(value) {
  const digits = Math.abs(value) >= 1000 ? {maximumFractionDigits: 0} : {maximumSignificantDigits: 4};
  return value.toLocaleString("en", digits);
}
const percent = share => `${(100 * share).toFixed(1)}%`;
const chance = share => share < 0.001 ? "<0.1%" : share > 0.999 ? ">99.9%" : percent(share);

// `rows` are [name, value] pairs, the largest first. A value of `full` fills the width.
function bars(title, rows, format, full) {
  const cells = rows.slice(0, MOST_BARS).flatMap(([name, value]) => {
    const bar = make("div", {className: value < 0 ? "bar down" : "bar"});
    bar.style.width = percent(Math.abs(value) / (full || 1));
    return [make("bdi", {}, name), make("span", {className: "value"}, format(value)), bar];
  });
  const rest = rows.length > MOST_BARS ? [line("quiet", say("more", {rest: rows.length - MOST_BARS}))] : [];
  return [make("h2", {}, title), make("div", {className: "bars"}, ...cells), ...rest];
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
  return [highlighted(text, found, "text entities"), ...bars(say("found", {number: found.length}), rows, chance, 1)];
}

function answerInPassage({prediction, prediction_start: start, prediction_end: end, confidence}, texts) {
  const passage = texts.toSorted((a, b) => b.length - a.length)
    .find(text => Array.from(text).slice(start, end).join("") === prediction);
  const shown = [line("answer", prediction || say("noAnswer")), line("quiet", say("confidence", {value: chance(confidence)}))];
  return prediction && passage ? [...shown, highlighted(passage, [{start, end}])] : shown;
}

function reasons(explanation, row, name, scale) {
  const least = Math.max(NEGLIGIBLE * Math.abs(explanation[0]?.amount), 0.0005 * Math.abs(scale));
  const top = explanation.filter(one => Math.abs(one.amount) > least).slice(0, MOST_BARS);
  const signed = amount => (amount > 0 ? "+" : "") + (name === undefined ? readable(amount) : percent(amount));
  const texts = [...Map.groupBy(top.filter(one => one.column), one => one.column)].map(([column, words]) =>
    highlighted(row[column], words.map(word => ({...word, className: word.amount > 0 ? "up" : "down"}))));
  const title = name === undefined ? say("reasons") : say("reasonsFor", {name: quoted(name)});
  return top.length ? [...bars(title, top.map(one => [one.input, one.amount]), signed, Math.abs(top[0].amount)), ...texts] : [];
}

const acceptance = ({accepted, accepted_parent, prediction_parent}) =>
  accepted ? say("accepted") : accepted_parent ? say("parentAccepted", {name: quoted(prediction_parent)}) : say("notAccepted");

function classesOrNumber(record, row) {
  const {prediction, lower, upper, prediction_set: set, explanation = []} = record, share = `${100 * COVERAGE}%`;
  const classes = Object.entries(record).filter(([key]) => key.startsWith("probability_"))
    .map(([key, value]) => [key.slice("probability_".length), value]).sort((a, b) => b[1] - a[1]);
  const isSeveral = Array.isArray(prediction), isNumber = !classes.length && typeof prediction === "number";
  const answer = isSeveral ? prediction.join(" · ") || say("noLabel") : isNumber ? readable(prediction) : String(prediction);
  return [
    line("answer", answer),
    ...record.accepted === undefined ? [] : [line("", acceptance(record))],
    ..."prediction_parent" in record ? [line("quiet", say("parent", {name: quoted(record.prediction_parent), value: chance(record.confidence_parent)}))] : [],
    ...record.confidence < classes[0]?.[1] ? [line("quiet", say("notLikeliest"))] : [],
    ...lower === undefined ? [] : [line("quiet", say("interval", {low: readable(lower), high: readable(upper), share}))],
    ...set?.length > [prediction].flat().length ? [line("quiet", say("set", {names: listed(set), share}))] : [],
    ...classes.length ? bars(say("probabilities"), classes, chance, 1) : [],
    ...reasons(explanation, row, isNumber ? undefined : isSeveral ? classes[0][0] : prediction, isNumber ? prediction : 1),
  ];
}

function forecastTable(records) {
  const names = Object.keys(records[0] ?? {}), added = ["prediction", "lower", "upper"];
  const heading = name => make("th", {}, added.includes(name) ? say(name, {share: `${100 * COVERAGE}%`}) : name);
  const cells = record => names.map(name => make("td", {}, added.includes(name) ? readable(record[name]) : record[name] ?? ""));
  return [make("table", {className: "text"}, make("tr", {}, ...names.map(heading)), ...records.map(record => make("tr", {}, ...cells(record))))];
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
  const best = prediction === null ? line("answer", say("noMatch")) : matchedRow(matches[0], prediction.length > 60 ? "text" : "answer");
  return [best, ...others.length ? [make("h2", {}, say("nearest")), ...others] : []];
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
