"""Rendering and writing self-contained HTML pages."""

from functools import cache
from pathlib import Path

import jinja2

from addnorm.errors import ConfigError, DataError
from addnorm.files import write_text
from addnorm.messages import say, translate
from addnorm.terminal import number


@cache
def template(package: str, name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader(package, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(say=say, translate=translate, number=number)
    environment.policies["json.dumps_kwargs"] = {}  # Unsorted, so that scores keep their order.
    return environment.get_template(name)


def check_page(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ConfigError(f"A page cannot be written to {path}. Give --out a file name ending in .html.")
    return path


def write_page(page: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, page)
    except OSError as error:
        raise DataError(f"{path} cannot be written ({error.strerror}). Choose another --out.") from None
