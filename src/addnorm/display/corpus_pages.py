"""What `pretrain`, and the commands for a pre-trained model, show as text."""

from collections.abc import Mapping, Sequence

from addnorm.config import spell_duration
from addnorm.display.pages import Facts, said, schedule_lines, score_lines, training_story
from addnorm.errors import listing, plural
from addnorm.messages import say
from addnorm.tasks.pretrain import METRICS
from addnorm.terminal import aligned

_FAILURES = {
    "unigram": "fills masks no better than token frequencies alone",
    "coin": "judges next sentences no better than a coin",
}


def plan_rows(facts: Facts) -> list[list[str]]:
    counts = ", ".join(plural(facts[f"{noun}s"], noun) for noun in ("document", "sentence", "token"))
    unknown = f"{facts['unknown_rate']:.2%} of the characters are unknown"
    if facts["unknown_characters"]:
        unknown += f", most often {listing(list(facts['unknown_characters'])[:5])}"
    mlm = "masked LM on whole words" if facts["whole_word"] else "masked LM"
    objectives = [name for name, on in zip((mlm, "next sentence"), facts["objectives"].values(), strict=True) if on]
    lines = [
        ["Corpus", counts + f", from {facts['files']:,} files" * (facts["files"] > 1)],
        ["Vocabulary", f"{plural(facts['vocabulary'], 'token')}; {unknown}"],
        ["Pairs", f"the layout {'allows' if facts['allows_pairs'] else 'does not allow'} next-sentence pairs"],
        ["Task", f"{' and '.join(objectives)}, up to {facts['max_length']} tokens"],
        ["Split", f"{plural(facts['split']['train'], 'document')} to train, {facts['split']['valid']:,} to validate"],
        ["Network", facts["network"]],
    ]
    if "recipe" in facts:
        lines += schedule_lines(facts)
    else:
        total, epoch = (spell_duration(facts[key]) for key in ("estimated_seconds", "epoch_seconds"))
        lines.append(["Time", f"roughly {total} for {facts['epochs']:g} epochs, at {epoch} each on this CPU"])
    return said(lines)


def plan(facts: Facts) -> str:
    return "\n".join([say("Plan"), *aligned(plan_rows(facts))])


def _scores(rows: Mapping[str, Facts], baselines: Facts) -> list[str]:
    rows = {**rows, **{f"baseline: {one['description']}": one["metrics"] for one in baselines.values()}}
    return score_lines({label: {n: row[n] for n in METRICS if n in row} for label, row in rows.items()})


def _examples(rows: int, facts: Facts, noun: str) -> str:
    pairs = facts.get("pairs", 0)
    return plural(rows, noun) + f", {pairs:,} of them pairs" * (0 < pairs < rows)


def scored_rows(facts: Facts) -> str:
    return plural(facts["recipe"]["valid_rows"], "example")


def shortfall(facts: Facts) -> str:
    if "start" in facts["not_beaten"]:
        return "Training did not improve on the base, so use the base. A lower --lr or more text may help."
    failures = [_FAILURES[name] for name in facts["not_beaten"]]
    return f"This model {', and '.join(failures)}. Longer training or more text may help."


def summary(facts: Facts) -> str:
    lines = [say(shortfall(facts))] if facts["not_beaten"] else []
    kind = "held-out" if facts["split"]["valid"] else "training"
    scored = _examples(facts["recipe"]["valid_rows"], facts, f"{kind} example")
    lines.append(say(f"Scores on {scored} ({training_story(facts)})"))
    return "\n".join(
        lines + _scores({"this model": facts["metrics"], "before training": facts["before"]}, facts["baselines"])
    )


def evaluation(facts: Facts) -> str:
    return "\n".join(
        [
            say(f"Scores on {_examples(facts['rows'], facts, 'example')}"),
            *_scores({"this model": facts["metrics"]}, facts["baselines"]),
        ]
    )


def inspection(facts: Facts) -> str:
    if "model" not in facts:
        return plan(facts)
    if "metrics" not in facts:
        return f"{facts['model']}: {facts['network']}. addnorm evaluate scores it on a corpus."
    origin = f"{facts['model']}: written by addnorm {facts['addnorm']} in format {facts['format']}"
    repeat = [say("To repeat the run"), f"  {facts['command']}"] if facts["command"] else []
    return "\n".join([say(origin), plan(facts), summary(facts), *repeat])


def masks(answers: Sequence[Sequence[Facts]]) -> str:
    lines = []
    for place, tops in enumerate(answers, 1):
        lines += [f"[MASK] {place}", *aligned(([t["token"], f"{t['probability']:.4f}"] for t in tops), numbers_from=1)]
    return "\n".join(lines)
