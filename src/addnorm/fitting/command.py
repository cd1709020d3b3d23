"""The command line that repeats a run, with its steps spelt out in place of a time budget."""

from collections.abc import Mapping
from typing import Any

from addnorm.config import FLAGS
from addnorm.display.shell import command_line


def repeat_command(start: list[str], valid: str | None, given: Mapping[str, Any]) -> str:
    words = [*start, *(["--valid", valid] if valid else [])]
    for name, value in given.items():
        if name in ("time", "epochs"):
            continue
        if name == "ignore":
            words += [word for column in value for word in ("--ignore", column)]
        elif name == "types":
            words += [word for column, kind in value.items() for word in ("--type", f"{column}={kind}")]
        elif name == "class_weight" and isinstance(value, Mapping):
            words += ["--class-weight", ",".join(f"{label}={weight!r}" for label, weight in value.items())]
        elif name in FLAGS:
            words += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else str(value)]
        else:
            words += ["--set", f"{name}={','.join(map(str, value)) if name == 'hidden' else value}"]
    return command_line(*words)
