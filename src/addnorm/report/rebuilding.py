"""Writing a report for a saved model, from new data or from the findings embedded in its last report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from addnorm.config import Settings
from addnorm.display.html import check_page, write_page
from addnorm.errors import ConfigError
from addnorm.messages import message
from addnorm.model import load
from addnorm.notices import collect, notify
from addnorm.report.page import embedded_findings, render
from addnorm.store import folder

_SECONDS = 30.0  # The time limit for column importance, and again for word importance.


def rebuild_report(path: Path, data: Path | None, out: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Write a report on the model at `path`, and return its scores. `given` sets the device and how `data` is read."""
    reading = {name: value for name, value in given.items() if name != "device"}
    name = path.resolve().name
    out = out or (path / folder.REPORT if folder.is_model(path) else Path(f"{name}-{folder.REPORT}"))
    check_page(out)
    model = load(path, device=Settings.of(given).device)
    with folder.reading(path / folder.REPORT):
        earlier = embedded_findings(path / folder.REPORT)
    if data is not None:
        with collect(muted=True) as notes:
            found = {**model.examine_data(data, reading, _SECONDS), "data": os.fspath(data), "data_warnings": notes}
        found["warnings"] = (earlier or {}).get("warnings")
        for note in notes:
            notify(note)
    elif earlier or "recipe" in model.summary:
        found = earlier or model.examine_summary()
    else:
        raise ConfigError(f"{path} holds no scores of its own. Give it labelled rows with --data FILE.")
    if out.exists():
        notify(message("replacing-file", path=out))
    write_page(render(model, name, found), out)
    return {"out": str(out), **{key: found.get(key) for key in ("rows", "metrics", "headline", "interval")}}
