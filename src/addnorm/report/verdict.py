"""The first screen of the report, in plain words: what is predicted, how well, and compared with what."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from addnorm.analysis.findings import Findings
from addnorm.core.messages import Message, joined, lookup, message
from addnorm.core.terminal import number, shortened
from addnorm.report import corpus_pages
from addnorm.report.pages import constant_rule
from addnorm.report.wording import Unit, amount, listed_with_and, metric_name
from addnorm.tasks import TASKS
from addnorm.tasks.metrics import ERRORS

Summary = Mapping[str, Any]

_SHARES = (
    "accuracy",
    "f1",
    "macro_f1",
    "exact_match",
    "pr_auc",
    "roc_auc",
    "r2",
    "mlm_accuracy",
    "nsp_accuracy",
    "wape",
    "recall_at_1",
)
_MOST_NAMED, _LONGEST_NAME = 3, 60


class Verdict(NamedTuple):
    text: Message
    mood: str  # The CSS class: `good`, `unsure` or `bad`.
    kind: str = "alone"  # Selects the same verdict's wording as one sentence, for a terminal.


def _quoted(name: str) -> Message:
    return message("quoted", text=shortened(name, _LONGEST_NAME))


def purpose(task: str, target: str | None, columns: Sequence[str]) -> Message:
    """Say what the model predicts, and from what."""
    few = 0 < len(columns) <= _MOST_NAMED
    inputs = listed_with_and(list(map(_quoted, columns))) if few else message("purpose-columns", count=len(columns))
    text = lookup("purpose-of", task, target=_quoted(target or ""), inputs=inputs)
    return text if text.id else message("purpose-other", target=_quoted(target or task), inputs=inputs)


def plain_value(metric: str, value: float, unit: Unit | None = None) -> str:
    if metric == "cost":
        return f"{value:,.2f}" if value >= 0.1 else number(value)
    return f"{value:.1%}" if metric in _SHARES else amount(value, unit if metric in ("rmse", "mae") else None)


def plain_score(found: Findings) -> Message:
    """Say what the headline metric's value means."""
    metric = found["headline"]
    value = plain_value(metric, found["metrics"][metric], found.get("unit"))
    text = lookup("plain-score", metric, value=value, name=_quoted(found.get("positive", "")))
    return text if text.id else message("score-other", metric=metric_name(metric), value=value)


def decision(found: Findings) -> list[Message]:
    """Say what mistakes cost, how the model therefore decides, and what that catches and saves."""
    if not (rule := found.get("decision")):
        return []
    lines, name = [], _quoted(rule.get("positive", ""))
    if costs := rule.get("costs"):
        each = [message("decision-cost", name=_quoted(one), cost=cost) for one, cost in costs.items() if cost != 1]
        rest = [message("decision-other-costs")] * (1 in costs.values())
        lines += [message("outcome", judged=joined("join-comma", [*each, *rest]))] if each else []
    lines.append(
        message("decision-above", name=name, chance=rule["chance"])
        if "chance" in rule
        else message("decision-cheapest")
    )
    if "caught" in rule:
        caught, positives, flagged, rows = rule["caught"], rule["positives"], rule["flagged"], found["rows"]
        lines.append(
            message("decision-catches", name=name, caught=caught, positives=positives, flagged=flagged, rows=rows)
        )
    if costs:
        ours, theirs = round(rule["total"], 2), round(rule["constant_total"], 2)
        lines.append(message("decision-saves", name=_quoted(rule["constant"]), total=ours, constant_total=theirs))
    return lines


def scored_on(summary: Summary, found: Findings) -> Message:
    """Say what the score was measured on."""
    if "horizon" in summary:
        id = "verdict-on-series" if found.get("data") else "verdict-on-back-test"
    else:
        id = "verdict-on-data" if found.get("data") else "verdict-on-held-out"
    text = message(id, count=found["rows"], path=found.get("data") or "")
    candidates = with_baselines(summary, found).get("candidates")
    return message("verdict-among", text=text, candidates=candidates) if candidates else text


def with_baselines(summary: Summary, found: Findings) -> Summary:
    """Return whichever of the two has the baselines' scores on the same rows as the findings."""
    return found if found.get("data") else summary


def rivals(summary: Summary, found: Findings) -> list[tuple[Message, float]]:
    """Return each baseline's plain name and its headline score."""
    metric, baselines = found["headline"], with_baselines(summary, found).get("baselines", {})
    return [
        (constant_rule(with_baselines(summary, found), name) or lookup("plain-baseline", name), one["metrics"][metric])
        for name, one in baselines.items()
        if metric in one["metrics"]
    ]


def _sign(summary: Summary, found: Findings) -> int:
    """Return 1 if a higher headline score is better, and -1 if a lower one is."""
    name, task = found["headline"], TASKS[summary["task"]]
    return -1 if name in ERRORS or (name == task.headline and task.is_error) else 1


def _best_rival(summary: Summary, found: Findings) -> tuple[Message, float] | None:
    sign = _sign(summary, found)
    return max(rivals(summary, found), key=lambda one: (sign * one[1], one[0]), default=None)


def _against_baselines(summary: Summary, found: Findings) -> Verdict:
    if not (rival := _best_rival(summary, found)):
        was_kept = summary.get("baselines")
        return Verdict(message("verdict-baselines-not-kept" if was_kept else "verdict-no-baselines"), "unsure")
    name, sign = found["headline"], _sign(summary, found)
    best, score = rival[0], sign * rival[1]
    # Losing to a coin, on next sentences, says nothing about the baseline that is named here.
    if sign * found["metrics"][name] <= score or (not found.get("data") and set(summary["not_beaten"]) - {"coin"}):
        return Verdict(message("verdict-behind", baseline=best), "bad", "behind")
    if not ("leads" in found or found.get("interval")):
        return Verdict(message("verdict-ahead"), "unsure", "ahead")
    low, high = sorted(sign * end for end in found["interval"] or [found["metrics"][name]] * 2)
    if not found.get("leads", low > score):
        return Verdict(message("verdict-within-chance", baseline=best), "unsure", "within_chance")
    if found.get("data") and name in summary.get("metrics", {}) and high < sign * summary["metrics"][name]:
        return Verdict(message("verdict-worse-than-validation"), "unsure")
    return Verdict(message("verdict-clearly-better", baseline=best), "good", "clearly_better")


def doubts(found: Findings) -> list[Message]:
    """Return the reasons why a validation score may not hold on new rows."""
    notes = [] if found.get("data") else found.get("warnings") or []
    return [text for note in notes if (text := lookup("doubt", getattr(note, "id", ""))).id]


def is_on_training_rows(summary: Summary, found: Findings) -> bool:
    if found.get("data"):
        return "on_training_rows" in found
    return bool(found["metrics"]) and ("on_training_rows" in summary or not summary["split"]["valid"])


def keeps_a_leak(summary: Summary) -> bool:
    return any(not leak.get("left_out") for leak in summary.get("leaks", []))


def verdict(summary: Summary, found: Findings) -> Verdict:
    if "typical" in found:
        return Verdict(
            message("verdict-unlabelled", count=found["rows"], path=found["data"], target=_quoted(found["target"])),
            "unsure",
        )
    if is_on_training_rows(summary, found):
        return Verdict(message("verdict-seen-rows"), "bad", "seen")
    judged = _against_baselines(summary, found) if found["metrics"] else Verdict(message("no-measured-score"), "unsure")
    if keeps_a_leak(summary):
        return judged._replace(mood="bad")
    return judged._replace(mood="unsure") if judged.mood == "good" and doubts(found) else judged


def verdict_sentence(summary: Summary, found: Findings) -> Message:
    """Say in one sentence how well a model that has just been trained does, as its report judges it."""
    if not found["metrics"]:
        return message("no-measured-score")
    if {"start", "unigram"} & set(summary["not_beaten"]):  # In pre-training, the loss decides these.
        return corpus_pages.shortfall(summary)
    metric = found["headline"]
    baseline, other = _best_rival(summary, found) or ("", 0.0)
    id = "outcome-back-test" if "horizon" in summary else "outcome-score"
    score = message(id, count=found["rows"], metric=metric_name(metric), value=number(found["metrics"][metric]))
    judged = lookup("judged", verdict(summary, found).kind, score=score, baseline=baseline, other=number(other))
    caveats = {"leak": keeps_a_leak(summary), "rare": doubts(found), "coin": "coin" in summary["not_beaten"]}
    if caveat := next((name for name, holds in caveats.items() if holds), None):
        return message("outcome-though", judged=judged, caveat=lookup("caveat", caveat))
    return message("outcome", judged=judged)
