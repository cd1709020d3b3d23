"""Text output for `pretrain` and for pre-trained models: the counterpart of `pages` for a corpus."""

from collections.abc import Mapping, Sequence
from itertools import compress

from addnorm.core.config import duration
from addnorm.core.errors import listing
from addnorm.core.messages import Message, joined, lookup, message, say, translate
from addnorm.core.terminal import aligned
from addnorm.report import pages
from addnorm.report.pages import Facts, translate_cells
from addnorm.tasks.pretrain import METRICS


def plan_rows(facts: Facts) -> list[list[str]]:
    counts = [
        message("count-documents", count=facts["documents"]),
        message("count-sentences", count=facts["sentences"]),
        message("count-tokens", count=facts["tokens"]),
        *[message("plan-files", count=facts["files"])] * (facts["files"] > 1),
    ]
    vocabulary = message("plan-vocabulary", count=facts["vocabulary"], share=facts["unknown_rate"])
    if unknown := list(facts["unknown_characters"])[:5]:
        vocabulary = message("most-often", finding=vocabulary, characters=listing(unknown))
    both = message("objective-whole-word" if facts["whole_word"] else "objective-mlm"), message("objective-nsp")
    objectives, split = joined("join-and", compress(both, facts["objectives"].values())), facts["split"]
    if facts.get("recipe", {}).get("bag_of_words"):
        objectives = message("objective-with-bag", objectives=objectives)
    lines: list[list[str]] = [
        [message("label-corpus"), joined("join-comma", counts)],
        [message("label-vocabulary"), vocabulary],
        [message("label-pairs"), message("plan-pairs" if facts["allows_pairs"] else "plan-no-pairs")],
        [message("label-task"), message("plan-objectives", objectives=objectives, limit=facts["max_length"])],
        [message("label-split"), message("plan-document-split", count=split["train"], valid=split["valid"])],
        [message("label-network"), facts["network"]],
    ]
    if "recipe" in facts:
        return translate_cells(lines + pages.schedule_lines(facts))
    total, each = (duration(facts[key]) for key in ("estimated_seconds", "epoch_seconds"))
    time = message("plan-rough-time", time=total, epochs=facts["epochs"], each=each)
    return translate_cells([*lines, [message("label-time"), time]])


def plan(facts: Facts) -> str:
    return "\n".join([translate("label-plan"), *aligned(plan_rows(facts))])


def _scores(rows: Mapping[str, Facts]) -> list[str]:
    return pages.score_lines({label: {n: row[n] for n in METRICS if n in row} for label, row in rows.items()})


def _with_pairs(examples: Message, rows: int, pairs: int) -> Message:
    return message("scores-pairs", examples=examples, count=pairs) if 0 < pairs < rows else examples


def scored_rows(facts: Facts) -> Message:
    return message("count-examples", count=facts["recipe"]["valid_rows"])


def shortfall(facts: Facts) -> Message:
    """Return the warning that the model did not beat a baseline or its own initial weights."""
    if "start" in facts["not_beaten"]:
        return message("shortfall-base")
    failures = joined("join-clauses", (lookup("failure", name) for name in facts["not_beaten"]))
    return message("shortfall-pretraining", failures=failures)


def summary(facts: Facts) -> str:
    lines, rows = [say(shortfall(facts))] if facts["not_beaten"] else [], facts["recipe"]["valid_rows"]
    examples = message(
        "count-held-out-examples"
        if facts["split"]["valid"] and not facts.get("on_training_rows")
        else "count-training-examples",
        count=rows,
    )
    scored = _with_pairs(examples, rows, facts.get("pairs", 0))
    lines.append(translate("scores-after-training", rows=scored, outcome=pages.training_outcome(facts)))
    own = {translate("scores-model"): facts["metrics"], translate("scores-before"): facts["before"]}
    return "\n".join(lines + _scores(own | pages.baseline_scores(facts)))


def evaluation(facts: Facts) -> str:
    if facts.get("on_training_rows"):
        return pages.training_scores(facts)
    scored = _with_pairs(message("count-examples", count=facts["rows"]), facts["rows"], facts["pairs"])
    baseline = translate("scores-baseline", description=message("baseline-own-unigram"))
    rows = {translate("scores-model"): facts["metrics"], baseline: facts["baselines"]["unigram"]["metrics"]}
    return "\n".join([translate("scores-on", rows=scored), *_scores(rows)])


def inspection(facts: Facts) -> str:
    if "model" not in facts:
        return plan(facts)
    if "metrics" not in facts:
        return translate("checkpoint-origin", path=facts["model"], network=say(facts["network"]))
    return pages.trained_model(facts, plan(facts), summary(facts))


def masks(answers: Sequence[Sequence[Facts]]) -> str:
    lines = []
    for place, tops in enumerate(answers, 1):
        lines += [f"[MASK] {place}", *aligned(([t["token"], f"{t['probability']:.4f}"] for t in tops), numbers_from=1)]
    return "\n".join(lines)
