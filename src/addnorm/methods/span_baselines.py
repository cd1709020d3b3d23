"""The baselines for entities and answers. Neither needs a network."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from addnorm.core.messages import message
from addnorm.data.io.table import Table
from addnorm.data.text.spans import Span, trimmed
from addnorm.data.text.word_list import UNIT, WordList, term_key
from addnorm.methods.base import Baseline
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.span import by_row
from addnorm.tasks.tag import Tag

_LONGEST_NAME = 60  # Characters.
_CLAUSE = re.compile(r"(?:[^，。！？；,.!?;\n]|[,.](?=\d))+")


def dictionary_entities(
    texts: Sequence[str], truth: Iterable[list[Span]], new_texts: Sequence[str]
) -> Iterator[list[Span]]:
    """Tag `new_texts` by dictionary: each name that training labels more often than not gets its commonest type."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for span in (span for spans in truth for span in spans if len(span.text) <= _LONGEST_NAME):
        kinds[term_key(span.text)][span.kind] += 1
    every = WordList({"": list(kinds)})
    seen = Counter(term_key(span.text) for text in texts for span in every.longest_matches(text))
    names: dict[str, list[str]] = defaultdict(list)
    for name, counts in kinds.items():
        names[counts.most_common(1)[0][0]] += [name] * (2 * counts.total() > seen[name])
    return map(WordList(names).longest_matches, new_texts)


def closest_clause(question: str, context: str) -> list[Span]:
    """Return the clause of the context that shares the most words or characters with the question."""
    asked = set(UNIT.findall(question.lower()))
    clauses = sorted(_CLAUSE.finditer(context), key=lambda one: -len(asked & set(UNIT.findall(one[0].lower()))))
    return [trimmed(context, *clause.span()) for clause in clauses[:1]]


def entity_baselines(task: Tag, train: Table, valid: Table) -> list[Baseline]:
    found = dictionary_entities(train.texts(task.text), task.encode(train), valid.texts(task.text))
    return [Baseline("dictionary", message("baseline-dictionary"), by_row(found))]


def word_baseline(words: WordList, texts: Sequence[str]) -> list[Baseline]:
    """Return the word list's own predictions, if there is a list."""
    return [Baseline("words", message("baseline-words"), by_row(map(words.longest_matches, texts)))] if words else []


def answer_baselines(task: Answer, train: Table, valid: Table) -> list[Baseline]:
    clauses = by_row(map(closest_clause, valid.texts(task.question), valid.texts(task.context)))
    no_answer = Baseline("no-answer", message("baseline-no-answer"), by_row([] for _ in clauses))
    overlap = Baseline("overlap", message("baseline-overlap"), clauses)
    return [no_answer, overlap] if task.can_abstain else [overlap]
