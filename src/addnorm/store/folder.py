"""The model folder. docs/model-folder.md describes the format. Nothing here imports torch."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load, save_file

from addnorm.errors import ConfigError, ModelError
from addnorm.files import read_json, temporary_path, write_json, write_text
from addnorm.messages.storage import with_messages
from addnorm.stored import DamagedFile, entry, parse
from addnorm.version import __version__

FORMAT = 7
MANIFEST, WEIGHTS, TOKENIZER, HISTORY = "model.json", "weights.safetensors", "tokenizer.json", "history.jsonl"
SOURCE_TOKENIZER, SECOND_TOKENIZER = "source-tokenizer.json", "second-tokenizer.json"
NGRAMS, REPORT = "ngrams.safetensors", "report.html"
_SUMMARY = {
    **dict.fromkeys(("columns", "split", "recipe", "metrics", "baselines"), dict),
    **dict.fromkeys(("rows", "epochs", "estimated_seconds", "best_step", "last_step", "training_seconds"), float),
    **{"task": str, "network": str, "device": str, "not_beaten": list, "command": str | None},
}
OWN_FILES = (MANIFEST, WEIGHTS, TOKENIZER, SOURCE_TOKENIZER, SECOND_TOKENIZER, NGRAMS, HISTORY, REPORT)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Report a file that cannot be read or parsed as damaged. Any other exception is a bug, and passes through."""
    try:
        yield
    except (DamagedFile, ConfigError, OSError, SafetensorError, UnicodeError, json.JSONDecodeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"{path} is damaged or incomplete ({cause}). Restore it from a whole copy.") from None


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file that `write_versioned` wrote, and refuse a format newer than this release."""
    with reading(path):
        saved = read_json(path)
        if entry(saved, "format", int) > FORMAT:
            raise ModelError(
                f"{path} is in format {saved['format']}, but addnorm {__version__} reads up to format {FORMAT}. "
                "Upgrade addnorm."
            )
        entry(saved, "addnorm", str)
        return saved


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, {"format": FORMAT, "addnorm": __version__, **content})


def is_model(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(path: Path) -> dict[str, Any]:
    if is_model(path):
        return read_versioned(path / MANIFEST)
    if path.name and run_folder(path).is_dir():
        raise ModelError(f"{path} has not finished training. Run the same command with --resume.")
    if (path / "bundle.json").is_file():
        raise ModelError(f"{path} is an ONNX bundle. Give the model folder that it was made from.")
    if (path / "config.json").is_file():
        raise ModelError(f"{path} is a Hugging Face checkpoint. Give it to fill, embed or evaluate, or as --base.")
    problem = f"{path} has no {MANIFEST}" if path.is_dir() else f"There is no model folder {path}"
    raise ModelError(f"{problem}. Give the folder that fit or pretrain wrote.")


def read_summary(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's summary. A trained model's must have the keys that its plan and scores are shown from."""
    summary: dict[str, Any] = entry(manifest, "summary", dict)
    for key, kind in _SUMMARY.items() if "recipe" in summary else [("task", str)]:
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


def read_ngrams(path: Path) -> dict[str, Any]:
    """Return the arrays of the n-gram model in a model folder or a bundle, or {} if it has none."""
    return load((path / NGRAMS).read_bytes()) if (path / NGRAMS).exists() else {}


def write_input_files(path: Path, tokenizers: Mapping[str, str], ngrams: dict[str, Any]) -> None:
    """Write the tokenizers and the n-gram model into a model folder or a bundle."""
    for name, content in tokenizers.items():
        write_text(path / name, content)
    if ngrams:
        save_file(ngrams, path / NGRAMS)


def run_folder(out: Path) -> Path:
    """Return the checkpoint folder of an unfinished run that writes the model folder `out`."""
    return out.with_name(out.name + ".checkpoint")


def check_destination(out: Path, overwrite: bool, replaceable: Callable[[Path], bool] = is_model) -> None:
    """Raise if `out` cannot or should not be written. Callers check before training, so that no work is lost."""
    try:
        if Path.cwd().is_relative_to(out.resolve()) or os.path.ismount(out):
            raise ModelError(
                f"{out} is a mount point or holds the working directory. Give --out a new folder inside it."
            )
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            if not replaceable(out):
                raise ModelError(
                    f"{out} exists and is not a model folder of this kind, so it is never replaced. "
                    "Choose another --out."
                )
            if not overwrite:
                raise ModelError(f"{out} already holds a model. Choose another --out, or add --overwrite.")
        # On Windows, `tempfile` would try millions of names in a folder that cannot be written.
        probe = temporary_path(next(parent for parent in out.resolve().parents if parent.exists()) / "addnorm")
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise ModelError(f"{out} cannot be written ({error.strerror}). Choose another --out.") from None


def _swap_in(draft: Path, out: Path, own_files: Sequence[str]) -> None:
    """Move `draft` to `out`. Files that the user added to the old folder move to the new one."""
    if not out.exists():
        draft.rename(out)
        return
    old = out.rename(temporary_path(out).with_suffix(".old"))
    try:
        draft.rename(out)
    except BaseException:
        old.rename(out)
        raise
    for item in old.iterdir():
        if item.name not in own_files:
            item.rename(out / item.name)
    shutil.rmtree(old)


@contextmanager
def writing_folder(out: Path, own_files: Sequence[str]) -> Iterator[Path]:
    """Yield a temporary folder to write `own_files` in, and move it to `out` once it is complete."""
    place = out.resolve()
    draft = temporary_path(place)
    try:
        draft.mkdir(parents=True)
        yield draft
        for weights in draft.glob("*.safetensors"):
            shutil.copymode(next(draft.glob("*.json")), weights)  # safetensors makes files owner-only.
            with weights.open("r+b") as file:
                os.fsync(file.fileno())
        try:
            _swap_in(draft, place, own_files)
        except OSError as error:  # On Windows, a folder with an open file cannot be renamed.
            kept = draft.rename(draft.with_name(draft.stem.lstrip(".")))
            raise ModelError(f"{out} could not be replaced ({error}). The new model is in {kept}; rename it.") from None
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{out} could not be written ({error}). Free some disk space, or check permissions.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def writing_model(
    out: Path, manifest: Mapping[str, Any], history: Sequence[Mapping[str, Any]], overwrite: bool
) -> Iterator[Path]:
    """Write a model folder, yielding the folder in which the caller must write the weights and the input files."""
    check_destination(out, overwrite)
    with writing_folder(out, OWN_FILES) as draft:
        write_versioned(draft / MANIFEST, manifest)
        write_text(draft / HISTORY, "".join(json.dumps(line) + "\n" for line in history))
        yield draft
