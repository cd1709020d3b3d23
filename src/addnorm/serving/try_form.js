// The form, which is built from the OpenAPI schema, and its requests.
const MOST_OPTIONS = 50;  // A longer list of categories becomes a box that suggests them as the user types.
const [gate, inputs, result, button] = ["gate", "inputs", "result", "predict"].map(id => document.getElementById(id));
const fields = new Map();
let task, pending;

class Problem extends Error {}

function askForToken(wasGiven) {
  [gate.hidden, inputs.hidden] = [false, true];
  gate.elements.token.focus();
  return new Problem(wasGiven ? say("tokenWrong") : "");
}

async function call(path, body, signal) {
  const token = gate.elements.token.value.trim();
  if (/[^!-~]/.test(token)) throw askForToken(true);
  const headers = {"Content-Type": "application/json", ...token && {Authorization: `Bearer ${token}`}};
  const reply = await fetch(path, {method: body ? "POST" : "GET", headers, body, signal}).catch(() => {
    throw new Problem(say("offline"));
  });
  if (reply.ok) return reply.json();
  if (reply.status === 401) throw askForToken(token);
  if (reply.status === 422) throw new Problem(say("refused", {reason: (await reply.json()).error}));
  throw new Problem(say({413: "tooLong", 429: "queueFull"}[reply.status] ?? "failed", {status: reply.status}));
}

function show(...nodes) {
  result.replaceChildren(...nodes);
  result.scrollIntoView({block: "nearest"});
}
const showProblem = error => error.message ? show(line("note", error.message)) : result.replaceChildren();
const showStatus = id => result.replaceChildren(line("quiet", say(id)));

function mark(field, text) {
  field.note.textContent = text;
  field.control.ariaInvalid = String(Boolean(text));
}

function controlFor(column, id) {
  const options = (column["x-categories"] ?? []).toSorted(new Intl.Collator(undefined, {numeric: true}).compare)
    .map(name => new Option(name, name));
  if (column["x-column-type"] === "text" || task === "forecast") return [make("textarea", {id, rows: 4})];
  if (options.length && options.length <= MOST_OPTIONS) return [make("select", {id}, new Option(say("choose"), ""), ...options)];
  const input = make("input", {id, autocomplete: "off", placeholder: column.examples ? say("example", {value: column.examples[0]}) : ""});
  if (options.length) input.setAttribute("list", `${id}-options`);
  return [input, make("datalist", {id: `${id}-options`}, ...options)];
}

function hintsFor(column, isRequired) {
  const exact = end => typeof end === "number" ? end.toLocaleString("en", {maximumSignificantDigits: 7, useGrouping: "min2"}) : end;
  const [low, high] = (column["x-range"] ?? []).map(end => exact(end) + (column["x-unit"] ?? ""));
  return [
    column["x-format"] && say("format", {format: column["x-format"]}),
    low && say("range", {low, high}),
    task === "pretrain" && say("maskHint"),
    task === "forecast" ? say("lines") : (!isRequired || column["x-mostly-empty"]) && say("optional"),
  ].filter(Boolean).map(text => make("small", {className: "hint"}, text));
}

function buildForm(row) {
  task = row["x-task"];
  const title = {pretrain: "titleMasks", embed: "titleVector", match: "titleMatch"}[task] ?? "title";
  document.title = document.querySelector("h1").textContent = say(title, {name: quoted(row["x-target"])});
  for (const [name, column] of Object.entries(row.properties).sort((a, b) => a[1]["x-position"] - b[1]["x-position"])) {
    const id = `field-${fields.size}`, isRequired = row.required?.includes(name), controls = controlFor(column, id);
    const note = make("small", {className: "note", id: `${id}-note`});
    controls[0].setAttribute("aria-describedby", note.id);
    fields.set(name, {control: controls[0], note, isRequired, example: column.examples?.[0]});
    const parts = [make("label", {htmlFor: id}, name), ...controls, ...hintsFor(column, isRequired), note];
    document.getElementById("fields").append(make("div", {}, ...parts));
  }
  inputs.elements.example.hidden = ![...fields.values()].some(field => field.example !== undefined);
}

async function open() {
  const schema = await call("openapi.json");
  if (!fields.size) buildForm(schema.components.schemas.Row);
  [gate.hidden, inputs.hidden] = [true, false];
  showStatus("waiting");
}

// An example number is sent as a number, because the model may read a decimal point in a text otherwise.
const cellOf = ({control: {value}, example}) => value === String(example) ? example : value.trim() ? value : null;

function checkedRow() {
  const given = [...fields].filter(([, field]) => field.isRequired || cellOf(field) !== null);
  const isEmpty = given.every(([, field]) => cellOf(field) === null);
  const lacksMask = task === "pretrain" && !MASK.test(given[0][1].control.value);
  for (const field of fields.values()) mark(field, field.isRequired && (isEmpty || lacksMask) ? say(isEmpty ? "needed" : "maskHint") : "");
  if (isEmpty || lacksMask) throw new Problem(say(isEmpty ? "allEmpty" : "maskHint"));
  return Object.fromEntries(given.map(([name, field]) => [name, cellOf(field)]));
}

// A forecast takes a history: each field is a column, with a cell on each line. A single cell stands for all the rows.
function historyRows(row) {
  const columns = Object.entries(row).map(([name, text]) => [name, String(text).trimEnd().split("\n")]);
  const cell = (lines, place) => lines[lines.length > 1 ? place : 0]?.trim() || null;
  const length = Math.max(...columns.map(([, lines]) => lines.length));
  return Array.from({length}, (_, place) => Object.fromEntries(columns.map(([name, lines]) => [name, cell(lines, place)])));
}

function setPending(request) {
  pending?.abort();
  pending = request;
  result.ariaBusy = String(button.disabled = Boolean(request));
}

async function predict() {
  const request = new AbortController();
  try {
    const row = checkedRow();
    setPending(request);
    showStatus("busy");
    const rows = task === "forecast" ? historyRows(row) : [row];
    const {predictions, notes} = await call("try", JSON.stringify({rows}), request.signal), [record] = predictions;
    const marked = notes.filter(note => fields.has(note.column)), names = marked.map(note => note.column);
    for (const {column, text} of marked) mark(fields.get(column), text);
    fields.get(names[0])?.control.scrollIntoView({block: "nearest"});
    const rest = names.length > 3 ? ` ${say("more", {rest: names.length - 3})}` : "";
    const warnings = notes.filter(note => !marked.includes(note)).map(note => note.text);
    if (names.length) warnings.unshift(say(record ? "doubtful" : "unanswered", {names: listed(names.slice(0, 3)) + rest}));
    show(...warnings.map(text => line("note", text)), ...(task === "forecast" ? forecastTable(predictions) : record ? drawAnswer(task, record, row) : []));
  } catch (error) {
    if (!request.signal.aborted) showProblem(error);
  }
  if (pending === request) setPending(null);
}

function forgetAnswer(changed) {
  for (const field of changed) mark(field, "");
  if (pending || result.querySelector(".answer, .text, .note")) showStatus("changed");
  setPending(null);
}

gate.addEventListener("submit", event => { event.preventDefault(); open().catch(showProblem); });
inputs.addEventListener("submit", event => { event.preventDefault(); predict(); });
inputs.addEventListener("input", event => forgetAnswer([...fields.values()].filter(field => field.control === event.target)));
inputs.elements.example.addEventListener("click", () => {
  const filled = [...fields.values()].filter(field => field.example !== undefined);
  for (const {control, example} of filled) control.value = example;
  forgetAnswer(filled);
});
open().catch(showProblem);
