"""Text output for forecasts: the counterpart of `pages` for a table of series."""

from addnorm.core.errors import listing
from addnorm.core.messages import Message, joined, lookup, message, say, translate
from addnorm.core.terminal import aligned, number
from addnorm.report import pages
from addnorm.report.pages import Facts

shortfall = pages.shortfall


def plan_rows(facts: Facts) -> list[list[str]]:
    dates, series, (first, last) = facts["dates"], facts["series"], facts["dates"]["span"]
    id = "plan-series" if series["columns"] else "plan-one-series"
    when = message("plan-dates", columns=listing(dates["columns"]), every=dates["frequency"], first=first, last=last)
    lines: list[list[str]] = [
        [message("label-data"), pages.data_read(facts)],
        [message("label-task"), message("plan-forecast", target=facts["target"], count=facts["horizon"])],
        [message("label-dates"), message("plan-with-holidays", dates=when) if facts["holidays"] else when],
        [message("label-series"), message(id, count=series["count"], columns=listing(series["columns"]))],
    ]
    for role in ("known", "planned", "past"):
        if names := [name for name, own in facts["covariates"].items() if own == role]:
            lines.append([lookup("label-covariates", role), listing(names)])
    lines += [[message("label-back-test"), scored_rows(facts)], [message("label-network"), facts["network"]]]
    return pages.translate_cells(lines + (pages.schedule_lines(facts) if "recipe" in facts else []))


def plan(facts: Facts) -> str:
    columns = [translate("label-columns"), *aligned(pages.column_rows(facts))]
    return "\n".join([*columns, translate("label-plan"), *aligned(plan_rows(facts))])


def scored_rows(facts: Facts) -> Message:
    forecasts = message("count-forecasts", count=facts.get("recipe", {}).get("valid_rows", facts["split"]["valid"]))
    return joined("join-comma", [forecasts, message("count-origins", count=facts["origins"])])


def summary(facts: Facts) -> str:
    lines = [say(shortfall(facts))] if facts["not_beaten"] else []
    lines.append(translate("scores-back-test", rows=scored_rows(facts), outcome=pages.training_outcome(facts)))
    lines += pages.score_lines({translate("scores-model"): facts["metrics"], **pages.baseline_scores(facts)})
    return "\n".join(lines + pages.titled(pages.part_table(facts)))


def step_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of errors by step ahead, or None if there is none."""
    if not (steps := facts.get("steps")):
        return None
    names = [name for name in ("mae", "width") if name in steps[0]]
    spans = ("–".join(map(str, dict.fromkeys([one["first"], one["last"]]))) for one in steps)
    body = [[span, *(number(one[name]) for name in names)] for span, one in zip(spans, steps, strict=True)]
    return translate("by-step"), [["", *(say(lookup("step-score", name)) for name in names)], *body]


def evaluation(facts: Facts) -> str:
    if facts.get("on_training_rows"):
        return pages.training_scores(facts)
    lines = [pages.evaluation(facts, message("count-series", count=facts["rows"]))]
    if coverage := facts.get("coverage"):
        lines.append(translate("scores-covered", promised=coverage["promised"], covered=coverage["covered"]))
    return "\n".join(lines + pages.titled(step_table(facts)))


def inspection(facts: Facts) -> str:
    if "precision" in facts:
        return pages.inspection(facts)
    return pages.trained_model(facts, plan(facts), summary(facts)) if "model" in facts else plan(facts)
