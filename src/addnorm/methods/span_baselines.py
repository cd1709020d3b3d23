"""The baselines for entities, answers and translation. None of them needs a network."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.data.text.language import detect_language
from addnorm.data.text.spans import Span, trimmed

_MEMORY_CHARACTERS, _LONGEST_KEY, _CHUNK = 1_000_000, 300, 100
_UNIT = re.compile(r"[0-9A-Za-z\u00c0-\u052f]+|\S")  # A word of a spaced script, or one character.
_LONGEST_NAME = 60  # Characters.
_CLAUSE = re.compile(r"(?:[^，。！？；,.!?;\n]|[,.](?=\d))+")


def _mentions(text: str, names: Iterable[str], prefixes: set[str]) -> Iterator[tuple[int, int]]:
    """Yield the offsets of `names` in the text, by greedy longest match. `beginnings` holds every name's prefixes."""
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


def nearest_targets(sources: pl.Series, targets: pl.Series, new: pl.Series) -> tuple[list[str], int]:
    """Return the target of each new text's most similar source (a translation memory), and the memory's size."""
    keys = sources.str.head(_LONGEST_KEY)
    stride = 1 + int(keys.str.len_chars().sum()) // _MEMORY_CHARACTERS
    keys, targets = keys.gather_every(stride), targets.gather_every(stride)
    ngrams = (1, 2) if detect_language(keys) == "Chinese" else (3, 4)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=ngrams, sublinear_tf=True, dtype=np.float32)
    known, asked = vectorizer.fit_transform(keys).T.tocsr(), vectorizer.transform(new.str.head(_LONGEST_KEY))
    nearest = [(asked[start : start + _CHUNK] @ known).toarray().argmax(axis=1) for start in range(0, len(new), _CHUNK)]
    return targets.gather(np.concatenate(nearest)).to_list(), len(keys)
