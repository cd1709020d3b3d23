"""Rendering and writing self-contained HTML pages."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from addnorm.core.errors import ConfigError
from addnorm.core.files import PathLike, user_path
from addnorm.core.messages import message, say, translate
from addnorm.core.terminal import number
from addnorm.data.io.outputs import Output
from addnorm.data.io.read import Data

if TYPE_CHECKING:
    import jinja2


@cache
def template(package: str, name: str) -> jinja2.Template:
    import jinja2

    loader = jinja2.PackageLoader(package, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(say=say, translate=translate, number=number)
    environment.policies["json.dumps_kwargs"] = {}  # Unsorted, so that scores keep their order.
    return environment.get_template(name)


def claim_page(out: PathLike, command: str, overwrite: bool, inputs: Sequence[Data] = ()) -> Output:
    if (path := user_path(out)).suffix.lower() not in (".html", ".htm") or os.path.isdir(path):  # noqa: PTH112 (Path's raises on a very long name)
        raise ConfigError(message("setting-page-suffix", path=path))
    return Output.claim(path, command, overwrite, inputs)
