"""The baselines for entities and answers. Neither needs a network."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from addnorm.core.messages import message
from addnorm.data.io.table import Table
from addnorm.data.text.spans import Span, trimmed
from addnorm.methods.base import Baseline
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.span import by_row
from addnorm.tasks.tag import Tag

_UNIT = re.compile(r"[0-9A-Za-z\u00c0-\u052f]+|\S")  # A word of a spaced script, or one character.
_LONGEST_NAME = 60  # Characters.
_CLAUSE = re.compile(r"(?:[^，。！？；,.!?;\n]|[,.](?=\d))+")


def _mentions(text: str, names: Iterable[str], prefixes: set[str]) -> Iterator[tuple[int, int]]:
    """Yield the offsets of `names` in the text, by greedy longest match. `prefixes` holds every name's prefixes."""
    units, taken = [match.span() for match in _UNIT.finditer(text)], 0
    for first, (start, _) in enumerate(units):
        longest = 0
        for _, end in units[first : first + _LONGEST_NAME] if start >= taken else []:
            if text[start:end] not in prefixes:
                break
            longest = end if text[start:end] in names else longest
        if longest:
            yield start, (taken := longest)


def dictionary_entities(
    texts: Sequence[str], truth: Iterable[list[Span]], new_texts: Sequence[str]
) -> Iterator[list[Span]]:
    """Tag `new_texts` by dictionary: each name that training labels more often than not gets its commonest type."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for span in (span for spans in truth for span in spans if len(span.text) <= _LONGEST_NAME):
        kinds[span.text][span.kind] += 1
    prefixes = {name[:end] for name in kinds for end in range(1, len(name) + 1)}
    seen = Counter(text[start:end] for text in texts for start, end in _mentions(text, kinds, prefixes))
    names = {name: counts.most_common(1)[0][0] for name, counts in kinds.items() if 2 * counts.total() > seen[name]}
    for text in new_texts:
        yield [trimmed(text, start, end, names[text[start:end]]) for start, end in _mentions(text, names, prefixes)]


def closest_clause(question: str, context: str) -> list[Span]:
    """Return the clause of the context that shares the most words or characters with the question."""
    asked = set(_UNIT.findall(question.lower()))
    clauses = sorted(_CLAUSE.finditer(context), key=lambda one: -len(asked & set(_UNIT.findall(one[0].lower()))))
    return [trimmed(context, *clause.span()) for clause in clauses[:1]]


def entity_baselines(task: Tag, train: Table, valid: Table) -> list[Baseline]:
    found = dictionary_entities(train.texts(task.text), task.encode(train), valid.texts(task.text))
    return [Baseline("dictionary", message("baseline-dictionary"), by_row(found))]


def answer_baselines(task: Answer, train: Table, valid: Table) -> list[Baseline]:
    clauses = by_row(map(closest_clause, valid.texts(task.question), valid.texts(task.context)))
    no_answer = Baseline("no-answer", message("baseline-no-answer"), by_row([] for _ in clauses))
    overlap = Baseline("overlap", message("baseline-overlap"), clauses)
    return [no_answer, overlap] if task.can_abstain else [overlap]
