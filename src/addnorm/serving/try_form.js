// The form, which is built from the OpenAPI schema.
const MOST_OPTIONS = 50;  // A longer list of categories becomes a box that suggests them as the user types.
const fields = new Map(), unused = [];
let task, pending;

function show(...nodes) {
  result.replaceChildren(...nodes);
  result.scrollIntoView({block: "nearest"});
}
const showStatus = id => result.replaceChildren(line("quiet", say(id)));
const firstFew = names => listed(names.slice(0, 3)) + (names.length > 3 ? ` ${say("more", {rest: names.length - 3})}` : "");
const exampleOf = column => column["x-written-example"] ?? column.examples?.[0];

// A note that is no `doubt` only says how the field was read.
function mark(field, text, doubt = Boolean(text)) {
  Object.assign(field.note, {textContent: text, className: doubt ? "note" : "quiet"});
  field.control.ariaInvalid = String(doubt);
}

function controlFor(column, id) {
  const options = (column["x-categories"] ?? []).toSorted(new Intl.Collator(undefined, {numeric: true}).compare)
    .map(name => new Option(name, name));
  if (column["x-column-type"] === "text" || task === "forecast") return [make("textarea", {id, rows: 4, className: task})];
  if (options.length && options.length <= MOST_OPTIONS) return [make("select", {id}, new Option(say("choose"), ""), ...options)];
  const input = make("input", {id, autocomplete: "off", placeholder: column.examples ? say("example", {value: exampleOf(column)}) : ""});
  if (options.length) input.setAttribute("list", `${id}-options`);
  return [input, make("datalist", {id: `${id}-options`}, ...options)];
}

function hintsFor(column, isRequired) {
  const [low, high] = column["x-categories"] ? [] : column["x-written-range"] ?? column["x-range"] ?? [];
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
    if (column["x-unused"]) {
      unused.push(name);
      continue;
    }
    const id = `field-${fields.size}`, isRequired = row.required?.includes(name), controls = controlFor(column, id);
    const note = make("small", {id: `${id}-note`});
    controls[0].setAttribute("aria-describedby", note.id);
    fields.set(name, {control: controls[0], note, isRequired, example: exampleOf(column)});
    const parts = [make("label", {htmlFor: id}, name), ...controls, ...hintsFor(column, isRequired), note];
    document.getElementById("fields").append(make("div", {}, ...parts));
  }
  const remarks = [unused.length && say("unused", {names: firstFew(unused)}), inputs.querySelector("textarea") && say("shortcut")];
  document.getElementById("fields").after(...remarks.filter(Boolean).map(text => line("quiet", make("small", {}, text))));
  inputs.elements.example.hidden = ![...fields.values()].some(field => field.example !== undefined);
}

async function open() {
  try {
    const {Row, Rows} = (await call("openapi.json")).components.schemas;
    if (!fields.size) buildForm(Row);
    stateLimits(Rows.properties.rows.maxItems, Rows["x-max-bytes"]);
    showGate(false);
    showStatus("waiting");
  } catch (error) {
    show(...problemNodes(error, open, button));
  }
}

const cellOf = ({control: {value}}) => value.trim() ? value : null;

function checkedRow() {
  const given = [...fields].filter(([, field]) => field.isRequired || cellOf(field) !== null);
  const isEmpty = given.every(([, field]) => cellOf(field) === null);
  const lacksMask = task === "pretrain" && !MASK.test(given[0][1].control.value);
  const isOneText = fields.size === 1 && inputs.querySelector("textarea");
  for (const field of fields.values()) mark(field, field.isRequired && (isEmpty || lacksMask) ? say(isEmpty ? "needed" : "maskHint") : "");
  if (isEmpty || lacksMask) throw new Problem(say(!isEmpty ? "maskHint" : isOneText ? "textEmpty" : "allEmpty"));
  return Object.fromEntries([...unused.map(name => [name, null]), ...given.map(([name, field]) => [name, cellOf(field)])]);
}

// A forecast takes a history: each field is a column, with a cell on each line. A single cell stands for all the rows.
function historyRows(row) {
  const columns = Object.entries(row).map(([name, text]) => [name, String(text).trimEnd().split("\n")]);
  const cell = (lines, place) => lines[lines.length > 1 ? place : 0]?.trim() || null;
  const length = Math.max(...columns.map(([, lines]) => lines.length));
  return Array.from({length}, (_, place) => Object.fromEntries(columns.map(([name, lines]) => [name, cell(lines, place)])));
}

// The button is never `disabled`, which would take the focus from it. It is always in view, so it shows the progress.
function setPending(request) {
  pending?.abort();
  pending = request;
  result.ariaBusy = button.ariaDisabled = String(Boolean(request));
  button.textContent = say(request ? "busy" : "predict");
}

// Marks the fields, and returns the lines that go above the answer.
function showNotes(notes, isAnswered) {
  const own = notes.filter(note => fields.has(note.column));
  const doubted = [...new Set(own.filter(note => note.doubt).map(note => note.column))];
  for (const [name, all] of Map.groupBy(own, note => note.column)) {
    mark(fields.get(name), all.map(note => note.text).join(" "), doubted.includes(name));
  }
  fields.get(doubted[0])?.control.scrollIntoView({block: "nearest"});
  const plain = isAnswered ? own.filter(note => !doubted.includes(note.column)) : [];
  return [
    ...doubted.length ? [line("note", say(isAnswered ? "doubtful" : "unanswered", {names: firstFew(doubted)}))] : [],
    ...notes.filter(note => !own.includes(note)).map(note => line("note", note.text)),
    ...plain.slice(0, 3).map(note => line("quiet", say("aboutField", {name: note.column, text: note.text}))),
    ...plain.length > 3 ? [line("quiet", say("more", {rest: plain.length - 3}))] : [],
  ];
}

async function predict() {
  const request = new AbortController(), {signal} = request;
  try {
    const row = checkedRow();
    setPending(request);
    showStatus("busy");
    const body = JSON.stringify({rows: task === "forecast" ? historyRows(row) : [row]});
    const onSlow = () => result.replaceChildren(line("quiet", say("slow")), retryButton(predict, button));
    const {predictions, notes} = await call("try", {body, signal, onSlow}), [record] = predictions;
    const answer = !record ? [] : task === "forecast" ? forecastTable(predictions) : drawAnswer(task, record, row);
    show(...showNotes(notes, Boolean(record)), ...answer);
  } catch (error) {
    if (!signal.aborted) show(...problemNodes(error, predict, button));
  }
  if (pending === request) setPending(null);
}

function forgetAnswer(changed) {
  for (const field of changed) mark(field, "");
  if (pending || result.querySelector(".answer, .text, .table, .note")) showStatus("changed");
  setPending(null);
}

gate.addEventListener("submit", event => { event.preventDefault(); open(); });
inputs.addEventListener("submit", event => { event.preventDefault(); if (!pending) predict(); });
inputs.addEventListener("keydown", event => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
  event.preventDefault();
  inputs.requestSubmit();
});
inputs.addEventListener("input", event => forgetAnswer([...fields.values()].filter(field => field.control === event.target)));
inputs.elements.example.addEventListener("click", () => {
  const filled = [...fields.values()].filter(field => field.example !== undefined);
  for (const {control, example} of filled) control.value = example;
  forgetAnswer(filled);
});
open();
