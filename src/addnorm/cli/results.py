"""What the commands that use a model share: opening it, checking --out, and delivering records."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

from addnorm.cli import options as o
from addnorm.cli.output import Finish, printing
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import lookup, message, say
from addnorm.core.terminal import escape_controls

if TYPE_CHECKING:
    from addnorm.data.io.outputs import Output
    from addnorm.data.io.results import Results
    from addnorm.model import Model

_SPOOL_BYTES = 1_000_000


def load_model(model: Path, device: str | None) -> "Model":
    from addnorm.model.loading import open_model

    return open_model(str(model), device or "auto")


def own_device(model: Path, device: str | None) -> str | None:
    """Return the device of one of the processes that torchrun starts. A bundle needs no torch for that."""
    from addnorm.store.bundle import is_bundle

    if is_bundle(user_path(model)):
        return device
    from addnorm.train.distributed import take_own_gpu
    from addnorm.train.hardware import choose_device

    take_own_gpu(place := choose_device(Settings.of({"device": device or "auto"}).device))
    return place.type


def require_one_input(data: Path | list[Path] | None, text: o.Texts) -> None:
    if bool(data) == bool(text):
        raise ConfigError(message("text-and-data" if text else "text-nor-data"))


def claim_table(
    out: Path | None, command: str, overwrite: bool, inputs: Sequence[Path | None], *more_suffixes: str
) -> "Output | None":
    """Check --out before the command does its work."""
    from addnorm.data.io.outputs import Output
    from addnorm.data.io.write import SUFFIXES, format_of
    from addnorm.store.folder import OWN_FILES, is_model

    if out is None:
        return None
    if format_of(out := user_path(out)) not in (suffixes := [*SUFFIXES, *more_suffixes]):
        raise ConfigError(message("setting-results-suffix", path=out, suffixes=", ".join(suffixes)))
    is_checkpoint = (out.parent / "config.json").is_file() and out.name in ("vocab.txt", "merges.txt")
    is_bundle = (out.parent / "bundle.json").is_file() and out.name == "requirements.txt"
    if is_checkpoint or is_bundle or (is_model(out.parent) and out.name in OWN_FILES):
        raise ConfigError(message("setting-out-in-model", path=out))
    return Output.claim(out, command, overwrite, inputs)


def print_data(texts: Iterable[str]) -> None:
    """Print the texts once all of them have been made. Meanwhile, long ones wait in a temporary file."""
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        for text in texts:
            spool.write((escape_controls(text) if sys.stdout.isatty() else text).encode())
        spool.seek(0)
        with printing():
            while lines := b"".join(spool.readlines(_SPOOL_BYTES)):
                if sys.stdout.isatty():
                    print(lines.decode(), end="")
                    continue
                left = memoryview(lines)
                while left:  # An unbuffered stream takes what fits, and raises only at the next write.
                    left = left[sys.stdout.buffer.write(left) :]


def deliver(
    chunks: Iterable["Results"], noun: str, out: "Output | None", as_json: bool, finish: Finish, **facts: object
) -> None:
    """Write records to `out`, or else print them: as JSON under the key `noun`, or as CSV."""
    from addnorm.data.io.write import delimited_text

    if out is not None:
        rows = out.write(chunks)
        text = say(lookup("result-wrote", noun, count=rows, path=out.path))
        finish({**facts, "rows": rows, "out": str(out.path)}, text)
    elif as_json:
        records = [record for results in chunks for record in json.loads(results.frame.write_json())]
        finish({**facts, "rows": len(records), noun: records}, "")
    else:
        print_data(delimited_text(results.for_spreadsheet() for results in chunks))
