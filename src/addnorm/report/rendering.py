"""Rendering the report as one self-contained HTML file, which fetches nothing and runs no script."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from addnorm.analysis.findings import Findings
from addnorm.core.config import duration
from addnorm.core.messages import language, translate
from addnorm.report import acceptance_pages, forecast_pages, pages, verdict
from addnorm.report.html import template
from addnorm.report.stored import with_message_ids
from addnorm.report.views import pages_for
from addnorm.report.wording import amount, metric_name
from addnorm.store.sharing import shareable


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


def _with_real_time(plan: list[list[str]], summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the plan with the time that training took in the place of its estimate."""
    label, took = translate("label-time"), translate("training-took", time=duration(summary["training_seconds"]))
    return [*(row for row in plan if row[0] != label), [label, took]]


def render(model: Reported, name: str, found: Findings) -> str:
    from addnorm.report import charts

    summary, found = (shareable(part, model.local_paths) for part in (model.facts, found))
    bins = np.reshape(found.get("calibration", []), (-1, 3))
    views = pages_for(summary["task"])
    plan = _with_real_time(views.plan_rows(summary), summary) if "split" in summary else []
    return template("addnorm.report", "report.html").render(
        charts=charts,
        plain=verdict,
        amount=partial(amount, unit=found.get("unit")),
        metric_name=metric_name,
        lang=language(),
        name=name,
        summary=summary,
        history=model.history,
        found=found,
        kept=with_message_ids(found),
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
