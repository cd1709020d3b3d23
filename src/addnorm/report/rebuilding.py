"""A report on a saved model: on new rows, or from what its last report found."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from addnorm.analysis.findings import Findings, examine_corpus, examine_rows, examine_translations
from addnorm.config import Settings
from addnorm.errors import ConfigError
from addnorm.io.read import Data
from addnorm.model import Model, load
from addnorm.notices import collect, notify
from addnorm.report.page import kept_findings, render, write_page
from addnorm.store import folder

_SECONDS = 30.0  # For the columns, and again for the words.


def _examine(model: Model, data: Data, reading: Mapping[str, Any]) -> Findings:
    if predictor := model.predictor:
        table, headline = predictor.labelled(data, reading), model.summary.get("headline", predictor.task.headline)
        predictor.task.encode(table)  # For its notices about labels that are new.
        return examine_rows(predictor, table, predictor.predictions(table), headline, [], _SECONDS)
    if model.task == "translate":
        from addnorm.model.translation import TranslationModel

        assert isinstance(model, TranslationModel)
        return examine_translations(*model.translate_pairs(data, reading))
    scores = model.evaluate(data, **reading)
    return examine_corpus(scores, scores["rows"])


def _from_summary(summary: Mapping[str, Any]) -> Findings:
    rows = summary["recipe"]["valid_rows"]
    if summary["task"] == "pretrain":
        return examine_corpus(summary, rows)
    scores = {name: summary[name] for name in ("metrics", "headline", "classes", "types") if name in summary}
    return {"rows": rows, **scores, "is_bare": True}


def rebuild_report(path: Path, data: Path | None, out: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` are the device and the settings for reading `data`."""
    reading = {name: value for name, value in given.items() if name != "device"}
    name = path.resolve().name
    out = out or (path / folder.REPORT if folder.is_model(path) else Path(f"{name}-{folder.REPORT}"))
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ConfigError(f"A report cannot be written to {out}. Give --out a file name ending in .html.")
    model = load(path, device=Settings.of(given).device)
    with folder.reading(path / folder.REPORT):
        earlier = kept_findings(path / folder.REPORT)
    if data is not None:
        with collect(muted=True) as notes:
            found = {**_examine(model, data, reading), "data": os.fspath(data), "data_warnings": notes}
        found["warnings"] = (earlier or {}).get("warnings")
        for note in notes:
            notify(note)
    elif earlier or "recipe" in model.summary:
        found = earlier or _from_summary(model.summary)
    else:
        raise ConfigError(f"{path} holds no scores of its own. Give it labelled rows with --data FILE.")
    if out.exists():
        notify(f"Replacing {out}.")
    with folder.reading(path):
        page = render(model, name, found)
    write_page(page, out)
    return {"out": str(out), **{key: found.get(key) for key in ("rows", "metrics", "headline", "interval")}}
