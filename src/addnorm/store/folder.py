"""The model folder. docs/model-folder.md describes the format. Nothing here imports torch."""

import glob
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from addnorm.core.errors import ConfigError, ModelError, cause_of, is_out_of_space
from addnorm.core.files import checksum, drafting, read_json, sync, write_json, write_text, writing
from addnorm.core.messages import message
from addnorm.core.messages.storage import with_messages
from addnorm.core.stored import DamagedFile, entry, parse
from addnorm.store.migrations.formats import upgraded
from addnorm.version import __version__

FORMAT = 7
MANIFEST, WEIGHTS, TOKENIZER, HISTORY = "model.json", "weights.safetensors", "tokenizer.json", "history.jsonl"
SOURCE_TOKENIZER, SECOND_TOKENIZER = "source-tokenizer.json", "second-tokenizer.json"
NGRAMS, REPORT, FINDINGS = "ngrams.safetensors", "report.html", "findings.json"
GRAPH, NETWORK_GRAPH = "model.onnx", "network.onnx"  # Of a bundle.
PLAN_ARRAYS = "plan.safetensors"  # Of an unfinished run.
_CHECKED = (WEIGHTS, GRAPH, NETWORK_GRAPH, NGRAMS, TOKENIZER, SOURCE_TOKENIZER, SECOND_TOKENIZER, PLAN_ARRAYS)
_SUMMARY: dict[str, Any] = {
    **dict.fromkeys(("columns", "split", "metrics", "baselines"), dict),
    **{"rows": float, "training_seconds": float, "not_beaten": list, "command": str | None},
    **dict.fromkeys(("task", "network", "device"), str),
}
_STEPS_SUMMARY: dict[str, Any] = {
    "recipe": dict,
    **dict.fromkeys(("epochs", "estimated_seconds", "best_step", "last_step"), float),
}
OWN_FILES = (MANIFEST, WEIGHTS, TOKENIZER, SOURCE_TOKENIZER, SECOND_TOKENIZER, NGRAMS, HISTORY, REPORT, FINDINGS)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Report a file that cannot be read or parsed as damaged. Any other exception is a bug, and passes through."""
    try:
        yield
    except (DamagedFile, ConfigError, OSError, SafetensorError, UnicodeError, json.JSONDecodeError) as error:
        if is_out_of_space(error):
            raise
        raise ModelError(message("store-damaged", path=path, cause=cause_of(error))) from None


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file that `write_versioned` wrote. Refuse a newer format, or an altered file beside it."""
    with reading(path):
        saved = read_json(path)
        if entry(saved, "format", int) > FORMAT:
            raise ModelError(
                message("store-newer-format", path=path, format=saved["format"], version=__version__, newest=FORMAT)
            )
        entry(saved, "addnorm", str)
        checksums = entry(saved, "checksums", dict, {})
    for file in _checked_files(path.parent):
        with reading(file):
            if file.name in checksums and checksums[file.name] != checksum(file):
                raise DamagedFile(message("stored-checksum-differs", file=path.name))
    return saved


def _checked_files(path: Path) -> list[Path]:
    return [path / name for name in _CHECKED if (path / name).is_file()]


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    """Write a folder's JSON file, with the checksums of the weights and the tokenizers that are already beside it."""
    checksums = {file.name: checksum(file) for file in _checked_files(path.parent)}
    write_json(path, {"format": FORMAT, "addnorm": __version__, "checksums": checksums, **content})


def is_model(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(path: Path) -> dict[str, Any]:
    if is_model(path):
        with reading(path):
            return upgraded(read_versioned(path / MANIFEST))
    if path.name and run_folder(path).is_dir():
        raise ModelError(message("store-unfinished", path=path))
    if (path / "bundle.json").is_file():
        raise ModelError(message("store-is-bundle", path=path))
    if (path / "config.json").is_file():
        raise ModelError(message("store-is-checkpoint", path=path))
    raise ModelError(message("store-without-manifest" if path.is_dir() else "store-missing", path=path, file=MANIFEST))


def read_summary(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's summary. A trained model's must have the keys that its plan and scores are shown from."""
    summary: dict[str, Any] = entry(manifest, "summary", dict)
    for key, kind in _SUMMARY.items() if "split" in summary else [("task", str)]:
        entry(summary, key, kind)
    for key, kind in _STEPS_SUMMARY.items() if "recipe" in summary else []:
        entry(summary, key, kind)
    return with_messages(summary, manifest.get("messages"))


def read_history(path: Path) -> list[dict[str, Any]]:
    """Return the training history, or [] if the file is missing, since prediction does not need it."""
    lines = (path / HISTORY).read_bytes().splitlines() if (path / HISTORY).exists() else []
    return [parse(json.loads(line), dict) for line in lines]


def read_tokenizers(path: Path) -> dict[str, str]:
    """Return the content of each tokenizer file in a model folder or a bundle, by file name."""
    files = [path / name for name in (TOKENIZER, SOURCE_TOKENIZER, SECOND_TOKENIZER)]
    return {file.name: file.read_text(encoding="utf-8") for file in files if file.exists()}


def run_folder(out: Path) -> Path:
    """Return the checkpoint folder of an unfinished run that writes the model folder `out`."""
    return out.with_name(out.name + ".checkpoint")


def check_destination(out: Path, overwrite: bool, replaceable: Callable[[Path], bool] = is_model) -> None:
    """Raise if `out` cannot or should not be written. Callers check before training, so that no work is lost."""
    with writing(out):
        if Path.cwd().is_relative_to(out.resolve()) or os.path.ismount(out):
            raise ModelError(message("store-mount-point", path=out))
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            if not replaceable(out):
                raise ModelError(message("store-not-replaceable", path=out))
            if not overwrite:
                raise ModelError(message("store-holds-model", path=out))
        with drafting(next(place for place in (out.resolve(), *out.resolve().parents) if place.parent.exists())):
            pass  # A draft can be made here, and abandoned ones no longer take up space.


def _settle(old: Path, out: Path, own_files: Sequence[str]) -> None:
    """Put back a folder that was set aside or, if it has been replaced, move the user's own files to the new one."""
    if not out.exists():
        old.rename(out)
        return
    for item in list(old.iterdir()):
        if item.name in own_files:
            shutil.rmtree(item) if item.is_dir() and not item.is_symlink() else item.unlink()
        elif not os.path.lexists(out / item.name):
            item.rename(out / item.name)
    with suppress(OSError):  # It stays if it holds a file of the user's whose name is taken.
        old.rmdir()


def _swap_in(draft: Path, out: Path, own_files: Sequence[str]) -> None:
    """Move `draft` to `out`. Files that the user added to the old folder move to the new one."""
    for old in out.parent.glob(f".{glob.escape(out.name)}.{'[0-9a-f]' * 8}.old"):
        if not old.with_suffix(".draft").exists():  # Its writer was killed between the two renamings below.
            _settle(old, out, own_files)
    old = draft.parent.with_suffix(".old")
    try:
        if out.exists():
            out.rename(old)
        draft.rename(out)
    finally:
        if old.exists():
            _settle(old, out, own_files)


@contextmanager
def writing_folder(out: Path, own_files: Sequence[str]) -> Iterator[Path]:
    """Yield a temporary folder to write `own_files` in, and move it to `out` once it is complete."""
    with writing(out), drafting(place := out.resolve()) as draft:
        draft.mkdir()
        yield draft
        for file in filter(Path.is_file, draft.iterdir()):
            shutil.copymode(next(draft.glob("*.json")), file)  # safetensors makes files owner-only.
            sync(file)
        try:
            _swap_in(draft, place, own_files)
        except OSError as error:  # On Windows, a folder with an open file cannot be renamed.
            kept = draft.rename(place.with_name(draft.parent.stem.lstrip(".")))
            raise ModelError(message("store-not-replaced", path=out, error=error, kept=kept)) from None


@contextmanager
def writing_model(
    out: Path, manifest: Mapping[str, Any], history: Sequence[Mapping[str, Any]], overwrite: bool
) -> Iterator[Path]:
    """Write a model folder, yielding the folder in which the caller must write the weights and the input files."""
    check_destination(out, overwrite)
    with writing_folder(out, OWN_FILES) as draft:
        write_text(draft / HISTORY, "".join(json.dumps(line) + "\n" for line in history))
        yield draft
        write_versioned(draft / MANIFEST, manifest)
