"""Rendering the report as one self-contained HTML file, which fetches nothing and runs no script."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.analysis.findings import Findings
from addnorm.display import pages
from addnorm.display.html import template
from addnorm.display.views import pages_for
from addnorm.messages import Message, language, message, say, translate
from addnorm.messages.storage import message_ids, with_messages
from addnorm.metrics import ERRORS
from addnorm.report import charts
from addnorm.stored import entry, parse
from addnorm.tasks import TASKS

_EMBEDDED_FINDINGS = re.compile(r'<script type="application/json" id="findings">(.*?)</script>', re.DOTALL)


def _verdict(summary: Mapping[str, Any], found: Findings) -> tuple[Message, str]:
    """Return a verdict on the model against its baselines, and the verdict's CSS class: `good`, `unsure` or `bad`."""
    if not found["metrics"]:
        return message("no-measured-score"), "unsure"
    scores = _with_baselines(summary, found)
    if not scores.get("baselines"):
        return message("verdict-baselines-not-kept" if summary.get("baselines") else "verdict-no-baselines"), "unsure"
    if scores is summary and summary["not_beaten"]:
        return pages_for(summary["task"]).shortfall(summary), "bad"
    name, task = found["headline"], TASKS[summary["task"]]
    sign = -1 if name in ERRORS or (name == task.headline and task.is_error) else 1
    rivals = [one for one in scores["baselines"].values() if name in one["metrics"]]
    if not (rivals and ("leads" in found or found.get("interval"))):
        return message("verdict-ahead"), "unsure"
    theirs, best = max((sign * one["metrics"][name], one["description"]) for one in rivals)
    low, high = sorted(sign * end for end in found["interval"] or [found["metrics"][name]] * 2)
    if sign * found["metrics"][name] <= theirs:
        return message("verdict-behind", baseline=say(best)), "bad"
    if not found.get("leads", low > theirs):
        return message("verdict-within-chance", baseline=say(best)), "unsure"
    if found.get("data") and name in summary.get("metrics", {}) and high < sign * summary["metrics"][name]:
        return message("verdict-worse-than-validation"), "unsure"
    return message("verdict-clearly-better", baseline=say(best)), "good"


def _with_baselines(summary: Mapping[str, Any], found: Findings) -> Mapping[str, Any]:
    """Return whichever of the two has the baselines' scores on the same rows as the findings."""
    return found if found.get("data") else summary


def _score_rows(summary: Mapping[str, Any], found: Findings) -> list[tuple[str, Mapping[str, float]]]:
    rows = [(translate("scores-model"), found["metrics"])]
    if found.get("data") and summary.get("metrics"):
        rows.append((translate("scores-in-validation"), summary["metrics"]))
    if "before" in summary:
        rows.append((translate("scores-before"), summary["before"]))
    return [*rows, *pages.baseline_scores(_with_baselines(summary, found)).items()]


def render(summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]], name: str, found: Findings) -> str:
    bins = np.reshape(found.get("calibration", []), (-1, 3))
    verdict, verdict_class = _verdict(summary, found)
    is_seen = any(getattr(note, "id", None) == "rows-seen-in-training" for note in found.get("data_warnings", []))
    plan = pages_for(summary["task"]).plan_rows(summary) if "recipe" in summary else []
    return template("addnorm.report", "report.html").render(
        charts=charts,
        lang=language(),
        name=name,
        summary=summary,
        history=history,
        found=found,
        kept={**found, "messages": message_ids(found)},
        verdict=message("verdict-seen-rows") if is_seen else verdict,
        verdict_class="bad" if summary.get("leaks") or is_seen else verdict_class,
        scores=_score_rows(summary, found),
        efforts=pages.effort_table(summary),
        classes=pages.class_table(found),
        miscalibration=np.average(np.abs(bins[:, 0] - bins[:, 1]), weights=bins[:, 2]) if len(bins) else None,
        plan=plan,
        scored=pages_for(summary["task"]).scored_rows(summary) if plan else "",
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
