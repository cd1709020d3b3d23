// Predicting a whole file: its notes, a preview, and the download.
const [chooser, fileResult] = ["file", "file-result"].map(id => document.getElementById(id));
let maxBytes, pendingFile, downloadUrl;

function stateLimits(rows, bytes) {
  maxBytes = bytes;
  document.getElementById("file-hint").textContent = say("fileLimits", {rows: readable(rows), size: bytes / 1e6});
}

function downloadLink(name, content) {
  URL.revokeObjectURL(downloadUrl);
  const bytes = Uint8Array.from(atob(content), character => character.charCodeAt(0));
  downloadUrl = URL.createObjectURL(new Blob([bytes], {type: "application/octet-stream"}));
  return make("a", {id: "download", href: downloadUrl, download: name}, say("download", {name}));
}

async function predictFile(file) {
  pendingFile?.abort();
  const {signal} = pendingFile = new AbortController(), retry = () => predictFile(file);
  try {
    if (file.size > maxBytes) throw new Problem(say("fileTooLarge", {size: maxBytes / 1e6}));
    fileResult.replaceChildren(line("quiet", say("busy")));
    const body = await file.arrayBuffer().catch(() => { throw new Problem(say("fileUnreadable")); });
    const onSlow = () => fileResult.replaceChildren(line("quiet", say("slow")), retryButton(retry, chooser));
    const {name, content, rows, preview, notes} = await call(`try-file?${new URLSearchParams({name: file.name})}`, {body, signal, onSlow});
    const count = line("quiet", say("preview", {shown: preview[0].cells.length, rows: readable(rows)}));
    fileResult.replaceChildren(...notes.map(text => line("note", text)), line("", downloadLink(name, content)), count, table(preview));
  } catch (error) {
    if (!signal.aborted) fileResult.replaceChildren(...problemNodes(error, retry, chooser));
  }
}

chooser.addEventListener("change", () => {
  const [file] = chooser.files;
  chooser.value = "";  // Otherwise the same file, once it is corrected, could not be chosen again.
  if (file) predictFile(file);
});
