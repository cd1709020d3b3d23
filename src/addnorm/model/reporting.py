"""Writing a model's report, from new data, from its run, or from the findings embedded in its last report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from addnorm.analysis.findings import Findings
from addnorm.display.html import write_page
from addnorm.errors import ConfigError
from addnorm.io.read import Data
from addnorm.messages import message
from addnorm.notices import collect, notify
from addnorm.report.page import embedded_findings, render
from addnorm.store import folder

_SECONDS = 30.0  # The time limit for column importance, and again for word importance.


class _Examinable(Protocol):
    """The part of `Model` that a report needs."""

    history: list[Mapping[str, Any]]

    @property
    def facts(self) -> dict[str, Any]: ...

    def examine(self, seconds: float) -> Findings: ...

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings: ...


def write_report(model: _Examinable, path: Path, out: Path, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Write a report on the model that was opened from `path`, and return its scores."""
    with folder.reading(path / folder.REPORT):
        earlier = embedded_findings(path / folder.REPORT)
    if data is not None:
        with collect(muted=True) as notes:
            source = os.fspath(data) if isinstance(data, str | os.PathLike) else message("source-input")
            found = {**model.examine_data(data, reading, _SECONDS), "data": source, "data_warnings": notes}
        found["warnings"] = (earlier or {}).get("warnings")
        for note in notes:
            notify(note)
    elif earlier or "recipe" in model.facts:
        found = earlier or model.examine(_SECONDS)
    else:
        raise ConfigError(f"{path} holds no scores of its own. Give it labelled rows with --data FILE.")
    if out.exists():
        notify(message("replacing-file", path=out))
    write_page(render(model.facts, model.history, path.resolve().name, found), out)
    return {"out": str(out), **{key: found.get(key) for key in ("rows", "metrics", "headline", "interval")}}
