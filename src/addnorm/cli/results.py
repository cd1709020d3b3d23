"""What the commands that use a model share: opening it, checking --out, and delivering records."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from addnorm.cli import options as o
from addnorm.cli.output import Finish, printing
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import lookup, message, say
from addnorm.core.terminal import escape_controls

if TYPE_CHECKING:
    from addnorm.data.io.outputs import Output
    from addnorm.data.io.results import Results
    from addnorm.model import Model


def load_model(model: Path, device: str | None) -> "Model":
    from addnorm.model.loading import open_model

    return open_model(str(model), device or "auto")


def require_one_input(data: Path | None, text: o.Texts) -> None:
    if (data is None) == (not text):
        raise ConfigError(message("text-and-data" if text else "text-nor-data"))


def claim_table(
    out: Path | None, command: str, overwrite: bool, inputs: Sequence[Path | None], *more_suffixes: str
) -> "Output | None":
    """Check --out before the command does its work."""
    from addnorm.data.io.outputs import Output
    from addnorm.data.io.write import SUFFIXES
    from addnorm.store.folder import OWN_FILES, is_model

    if out is None:
        return None
    if (out := user_path(out)).suffix.lower() not in (suffixes := [*SUFFIXES, *more_suffixes]):
        raise ConfigError(message("setting-results-suffix", path=out, suffixes=", ".join(suffixes)))
    is_checkpoint = (out.parent / "config.json").is_file() and out.name in ("vocab.txt", "merges.txt")
    is_bundle = (out.parent / "bundle.json").is_file() and out.name == "requirements.txt"
    if is_checkpoint or is_bundle or (is_model(out.parent) and out.name in OWN_FILES):
        raise ConfigError(message("setting-out-in-model", path=out))
    return Output.claim(out, command, overwrite, inputs)


def print_data(text: str) -> None:
    with printing():
        if sys.stdout.isatty():
            print(escape_controls(text.rstrip("\n")))
        else:
            left = memoryview(text.encode())
            while left:  # An unbuffered stream takes what fits, and raises only at the next write.
                left = left[sys.stdout.buffer.write(left) :]


def deliver(
    results: "Results", noun: str, out: "Output | None", as_json: bool, finish: Finish, **facts: object
) -> None:
    """Write records to `out`, or else print them: as JSON under the key `noun`, or as CSV."""
    from addnorm.data.io.write import delimited_text

    frame = results.frame
    if out is not None:
        out.write(results)
        text = say(lookup("result-wrote", noun, count=frame.height, path=out.path))
        finish({**facts, "rows": frame.height, "out": str(out.path)}, text)
    elif as_json:
        finish({**facts, "rows": frame.height, noun: json.loads(frame.write_json())}, "")
    else:
        print_data(delimited_text(results))
