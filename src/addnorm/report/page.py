"""Rendering the report as one self-contained HTML file, which fetches nothing and runs no script."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.analysis.findings import Findings
from addnorm.display import pages
from addnorm.display.html import template
from addnorm.display.views import pages_for
from addnorm.messages import Message, language, message, say, translate
from addnorm.messages.storage import message_ids, with_messages
from addnorm.model import Model
from addnorm.report import charts
from addnorm.stored import entry, parse
from addnorm.tasks import TASKS

_EMBEDDED_FINDINGS = re.compile(r'<script type="application/json" id="findings">(.*?)</script>', re.DOTALL)


def _verdict(summary: Mapping[str, Any], found: Findings) -> tuple[Message, str]:
    """Return a verdict on the model against its baselines, and the verdict's CSS class: `good`, `unsure` or `bad`."""
    if not found["metrics"]:
        return message("no-measured-score"), "unsure"
    if not summary.get("baselines"):
        return message("verdict-no-baselines"), "unsure"
    if summary["not_beaten"]:
        return pages_for(summary["task"]).shortfall(summary), "bad"
    name, sign = found["headline"], -1 if TASKS[summary["task"]].is_error else 1
    rivals = [one for one in summary["baselines"].values() if name in one["metrics"]]
    if not (rivals and ("leads" in found or found.get("interval"))):
        return message("verdict-ahead"), "unsure"
    theirs, best = max((sign * one["metrics"][name], one["description"]) for one in rivals)
    low, high = sorted(sign * end for end in found["interval"] or [0, 0])
    if found.get("data") and sign * found["metrics"][name] <= theirs:
        return message("verdict-behind", baseline=say(best)), "bad"
    if not found.get("leads", low > theirs):
        return message("verdict-within-chance", baseline=say(best)), "unsure"
    if found.get("data") and high < sign * summary["metrics"][name]:
        return message("verdict-worse-than-validation"), "unsure"
    return message("verdict-clearly-better", baseline=say(best)), "good"


def _score_rows(summary: Mapping[str, Any], found: Findings) -> list[tuple[str, Mapping[str, float]]]:
    rows = [(translate("scores-model"), found["metrics"])]
    if found.get("data") and summary.get("metrics"):
        rows.append((translate("scores-in-validation"), summary["metrics"]))
    if "before" in summary:
        rows.append((translate("scores-before"), summary["before"]))
    return [*rows, *pages.baseline_scores(summary).items()]


def render(model: Model, name: str, found: Findings) -> str:
    summary, bins = model.facts, np.reshape(found.get("calibration", []), (-1, 3))
    verdict, verdict_class = _verdict(summary, found)
    plan = pages_for(model.task).plan_rows(summary) if "recipe" in summary else []
    return template("addnorm.report", "report.html").render(
        charts=charts,
        lang=language(),
        name=name,
        summary=summary,
        history=model.history,
        found=found,
        kept={**found, "messages": message_ids(found)},
        verdict=verdict,
        verdict_class="bad" if summary.get("leaks") else verdict_class,
        scores=_score_rows(summary, found),
        efforts=pages.effort_table(summary),
        classes=pages.class_table(found),
        miscalibration=np.average(np.abs(bins[:, 0] - bins[:, 1]), weights=bins[:, 2]) if len(bins) else None,
        plan=plan,
        scored=pages_for(model.task).scored_rows(summary) if plan else "",
        columns=pages.column_rows(summary) if plan else [],
    )


def embedded_findings(path: Path) -> Findings | None:
    """Return the findings embedded in the report at `path`, or None if there is no report there."""
    match = _EMBEDDED_FINDINGS.search(path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else None
    if match is None:
        return None
    found = parse(json.loads(match[1]), dict)
    if metrics := entry(found, "metrics", dict):
        entry(metrics, entry(found, "headline", str), float)
    entry(found, "rows", int)
    return with_messages(found, found.pop("messages", None))
