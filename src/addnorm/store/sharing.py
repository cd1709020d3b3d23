"""Taking the user's folders and cells out of the messages and the summaries that are stored with a model."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from addnorm.core.files import matching_paths, user_path
from addnorm.core.messages import Message, with_arguments

HIDDEN = "…"
_QUOTED_CELLS = ("cell", "cells", "names", "tokens")  # The arguments in which a notice quotes the data.
_SHORT_NUMBER = re.compile(r"(?!.*\d{7})[\d\W万亿]+")


def _file_names(paths: Iterable[str]) -> dict[str, str]:
    """Map each way in which one of the paths may have been written to its last part, the longest first."""
    forms = {str(form) for path in paths for form in (path, user_path(path), *matching_paths(path))}
    names = {form: Path(form).name for form in forms if Path(form).name not in ("", form)}
    names |= {shlex.quote(form): shlex.quote(name) for form, name in names.items()}
    return dict(sorted(names.items(), key=lambda item: -len(item[0])))


def shareable(value: Any, paths: Iterable[str]) -> Any:
    """Return a copy of a JSON value in which `paths` have lost their folders, and no message quotes a cell."""
    names = _file_names(paths)

    def argument(name: str, part: Any) -> Any:
        is_cell = name in _QUOTED_CELLS and isinstance(part, str) and not _SHORT_NUMBER.fullmatch(part)
        return HIDDEN if is_cell else cleaned(part)

    def cleaned(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: cleaned(one) for key, one in part.items()}
        if isinstance(part, list | tuple):
            return [cleaned(one) for one in part]
        if isinstance(part, Message) and part.id:
            arguments = {name: argument(name, one) for name, one in part.arguments.items()}
            return part if arguments == part.arguments else with_arguments(part, arguments)
        for path, name in names.items() if isinstance(part, str) else ():
            part = part.replace(path, name) if path in part else part
        return part

    return cleaned(value)
