"""The files that the DATA of `predict` stands for."""

from collections.abc import Sequence
from pathlib import Path

from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.outputs import Output
from addnorm.data.io.read import each_file, require_distinct
from addnorm.data.io.text_files import find_tables


def _is_output(path: Path) -> bool:
    return Output(path, "predict").is_earlier_output()


def input_files(data: Sequence[Path], out: Path | None) -> list[Path]:
    """Return the files that paths, folders and patterns name, in order, but for the earlier outputs among them.

    If they are all earlier outputs, the user wants to predict from those. The one at `out` is an input only if alone.
    """
    named = each_file(data)
    files = [file for path in named for file in (find_tables(path, _is_output) if path.is_dir() else [path])]
    require_distinct(files)
    outputs = list(filter(_is_output, files)) if len(files) > 1 else []
    if len(outputs) == len(files):
        outputs = [path for path in outputs if out and out.exists() and path.samefile(out)]
    if outputs:
        notify(message("outputs-passed-over", count=len(outputs), files=listing(outputs, 5)))
    return [path for path in files if path not in outputs]
