"""What the commands that use a model share: opening it, checking --out, and delivering records."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from addnorm.cli import options as o
from addnorm.cli.output import Finish
from addnorm.errors import ConfigError
from addnorm.files import user_path
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.terminal import escape_controls

if TYPE_CHECKING:
    from addnorm.io.results import Results
    from addnorm.model import Model


def load_model(model: Path, device: str | None) -> "Model":
    from addnorm.model import load

    return load(model, device=device or "auto")


def require_one_input(data: Path | None, text: o.Texts) -> None:
    if (data is None) == (not text):
        raise ConfigError(f"Give either a DATA file or --text; {'both were' if text else 'neither was'} given.")


def checked_output(out: Path, data: Path | None, *more_suffixes: str) -> Path:
    from addnorm.io.write import check_output
    from addnorm.store.folder import OWN_FILES, is_model

    out = user_path(out)
    check_output(out, data and user_path(data), more_suffixes)
    if is_model(out.parent) and out.name in OWN_FILES:
        raise ConfigError(f"{out} is part of a model. Choose another --out.")
    return out


def noting_replacement(out: Path) -> Path:
    if out.exists():
        notify(message("replacing-file", path=out))
    return out


def print_data(text: str) -> None:
    if sys.stdout.isatty():
        print(escape_controls(text.rstrip("\n")))
    else:
        sys.stdout.buffer.write(text.encode())


def deliver(results: "Results", noun: str, out: Path | None, as_json: bool, finish: Finish, **facts: object) -> None:
    """Write records to `out`, or else print them: as JSON under the key `noun`, or as CSV."""
    from addnorm.io.write import delimited_text, write_table

    frame = results.frame
    if out is not None:
        write_table(results, noting_replacement(out))
        finish({**facts, "rows": frame.height, "out": str(out)}, f"Wrote {frame.height:,} {noun} to {out}.")
    elif as_json:
        finish({**facts, "rows": frame.height, noun: json.loads(frame.write_json())}, "")
    else:
        print_data(delimited_text(frame))
