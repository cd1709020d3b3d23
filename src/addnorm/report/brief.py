"""What `fit` and `pretrain` print by default: the main lines of the plan, and one sentence of verdict."""

from collections import Counter

from addnorm.analysis.findings import Findings
from addnorm.core.errors import listing
from addnorm.core.messages import joined, lookup, message, say, translate
from addnorm.core.terminal import aligned
from addnorm.report.pages import Facts, cross_validation_lines, no_match_lines, part_table
from addnorm.report.verdict import verdict_sentence
from addnorm.report.views import pages_for
from addnorm.report.wording import metric_name

_MOST_NAMED = 4


def _columns_row(facts: Facts) -> list[str]:
    """Count the input columns by type, and name those that are left out."""
    types = {name: one["type"] for name, one in facts["columns"].items() if name != facts["target"]}
    left_out = [name for name, kind in types.items() if kind == "ignored"]
    counts = Counter(kind for kind in types.values() if kind != "ignored").most_common()
    used = [message("brief-columns", kind=lookup("column-type", kind), count=count) for kind, count in counts]
    text = joined("join-comma", used or [message("brief-no-columns")])
    text = message("brief-left-out", used=text, columns=listing(left_out, _MOST_NAMED)) if left_out else text
    return [translate("brief-inputs"), say(text)]


def plan_rows(facts: Facts) -> list[list[str]]:
    hidden = {
        *(translate("label-base"), translate("label-ngrams"), translate("label-first-tried")),
        *(translate("label-schedule"), translate("label-vocabulary"), translate("label-pairs")),
    }
    first, *others = (row for row in pages_for(facts["task"]).plan_rows(facts) if row[0] not in hidden)
    return [first, *([_columns_row(facts)] if facts["columns"] else []), *others]


def plan(facts: Facts) -> str:
    return "\n".join([translate("label-plan"), *aligned(plan_rows(facts))])


def outcome(facts: Facts, found: Findings) -> str:
    """Return the verdict, with any cross-validated score and the scores of the parts of a blend."""
    lines = []
    if parts := part_table(facts):
        each = (message("brief-part", name=name, score=score, weight=weight) for name, score, weight in parts[1][1:])
        lines.append(translate("brief-parts", metric=metric_name(facts["headline"]), parts=joined("join-comma", each)))
    lines += no_match_lines(facts)
    return "\n".join([*lines, say(verdict_sentence(facts, found)), *cross_validation_lines(facts)])
