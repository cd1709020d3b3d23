// Requests to the server, and what the page says when one fails.
const CHECK_AFTER = 4000, SILENT_AFTER = 8000;  // In milliseconds.
const [gate, inputs, result, button, upload] = ["gate", "inputs", "result", "predict", "upload"].map(id => document.getElementById(id));

class Problem extends Error {}  // The user has something to correct.
class Failure extends Error {}  // The same request may succeed later.

function showGate(isShown) {
  [gate.hidden, inputs.hidden, upload.hidden] = [!isShown, isShown, isShown];
}

function askForToken(wasGiven) {
  showGate(true);
  gate.elements.token.focus();
  return new Problem(wasGiven ? say("tokenWrong") : "");
}

// A prediction may take any time, so it has no limit. But a server at work answers /health, and a suspended one does not.
async function untilSilent(signal, onSlow) {
  const pause = time => new Promise(resolve => setTimeout(resolve, time));
  for (let checks = 0; await pause(CHECK_AFTER), !signal.aborted; checks++) {
    const health = fetch("health", {signal, cache: "no-store"}).then(() => true, () => false);
    if (!await Promise.race([health, pause(SILENT_AFTER)])) throw new Failure(say("silent"));
    if (!checks && !signal.aborted) onSlow?.();
  }
}

async function exchange(path, body, signal) {
  const token = gate.elements.token.value.trim(), isFile = body instanceof ArrayBuffer;
  if (/[^!-~]/.test(token)) throw askForToken(true);
  const headers = {"Content-Type": `application/${isFile ? "octet-stream" : "json"}`, ...token && {Authorization: `Bearer ${token}`}};
  const failing = id => () => { throw new Failure(say(id)); };
  const reply = await fetch(path, {method: body ? "POST" : "GET", headers, body, signal}).catch(failing("offline"));
  if (reply.status === 401) throw askForToken(token);
  if (reply.status === 413 && !isFile) throw new Problem(say("tooLong"));
  if (!reply.ok && reply.status !== 422) throw new Failure(say(reply.status === 429 ? "queueFull" : "failed", {status: reply.status}));
  const content = await reply.json().catch(failing("cutShort"));
  if (!reply.ok) throw new Problem(isFile ? content.error : say("refused", {reason: content.error}));
  return content;
}

async function call(path, {body, signal, onSlow} = {}) {
  const end = new AbortController(), either = AbortSignal.any([end.signal, signal ?? end.signal]);
  try {
    return await Promise.race([exchange(path, body, either), untilSilent(either, onSlow)]);
  } finally {
    end.abort();
  }
}

// The button goes once it is pressed, so it hands the focus to `next`.
function retryButton(retry, next) {
  const onclick = () => { next.focus({preventScroll: true}); retry(); };
  return make("button", {type: "button", className: "retry", onclick}, say("retry"));
}

const problemNodes = (error, retry, next) =>
  [...error.message ? [line("note", error.message)] : [], ...error instanceof Failure ? [retryButton(retry, next)] : []];
