"""Rendering the report as one self-contained HTML file, which fetches nothing and runs no script."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from addnorm.analysis.findings import Findings
from addnorm.core.messages import language, translate
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.stored import entry, parse
from addnorm.report import acceptance_pages, forecast_pages, pages, verdict
from addnorm.report.html import template
from addnorm.report.views import pages_for
from addnorm.store.migrations.sentences import with_chinese
from addnorm.store.sharing import shareable

_EMBEDDED_FINDINGS = re.compile(r'<script type="application/json" id="findings">(.*?)</script>', re.DOTALL)


class Reported(Protocol):
    """The part of `Model` that a report describes."""

    target: str | None
    columns: dict[str, str]
    history: list[Mapping[str, Any]]
    local_paths: list[str]

    @property
    def facts(self) -> dict[str, Any]: ...


def _score_rows(summary: Mapping[str, Any], found: Findings) -> list[tuple[str, Mapping[str, float]]]:
    is_seen = verdict.is_on_training_rows(summary, found)
    rows = [(translate("scores-of-training-rows" if is_seen else "scores-model"), found["metrics"])]
    if found.get("data") and summary.get("metrics"):
        rows.append((translate("scores-in-validation"), summary["metrics"]))
    if "before" in summary and not found.get("data"):  # It was measured on the validation rows.
        rows.append((translate("scores-before"), summary["before"]))
    return [*rows, *pages.baseline_scores(verdict.with_baselines(summary, found)).items()]


def render(model: Reported, name: str, found: Findings) -> str:
    from addnorm.report import charts

    summary, found = (shareable(part, model.local_paths) for part in (model.facts, found))
    bins = np.reshape(found.get("calibration", []), (-1, 3))
    views = pages_for(summary["task"])
    plan = views.plan_rows(summary) if "split" in summary else []
    return template("addnorm.report", "report.html").render(
        charts=charts,
        plain=verdict,
        lang=language(),
        name=name,
        summary=summary,
        history=model.history,
        found=found,
        kept={**found, "messages": message_ids(found)},
        purpose=verdict.purpose(summary["task"], model.target, list(model.columns)),
        shortfall=views.shortfall(summary) if summary.get("not_beaten") and not found.get("data") else None,
        deciles=pages.decile_table(found),
        scores=_score_rows(summary, found),
        efforts=pages.effort_table(summary),
        parts=pages.part_table(summary),
        no_match=pages.no_match_lines(verdict.with_baselines(summary, found)),
        steps=forecast_pages.step_table(found),
        parents=pages.parent_table(found),
        precisions=acceptance_pages.precision_table(found),
        classes=pages.class_table(found),
        miscalibration=np.average(np.abs(bins[:, 0] - bins[:, 1]), weights=bins[:, 2]) if len(bins) else None,
        plan=plan,
        scored=views.scored_rows(summary) if plan else "",
        columns=pages.column_rows(summary) if plan else [],
    )


def embedded_findings(path: Path) -> Findings | None:
    """Return the findings embedded in the report at `path`, with its `lang`, or None if there is no report there."""
    page = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    if not (match := _EMBEDDED_FINDINGS.search(page)):
        return None
    found = parse(json.loads(match[1]), dict)
    if metrics := entry(found, "metrics", dict):
        entry(metrics, entry(found, "headline", str), float)
    entry(found, "rows", int)
    found = with_chinese(with_messages(found, found.pop("messages", None)))
    return found | {"lang": "zh" if '<html lang="zh' in page else "en"}
