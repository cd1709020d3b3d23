"""Turn sentences of tagged tokens into texts, with their entities as character spans."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from addnorm.data.io.bio import Tag, chunks
from addnorm.data.io.categories import category_keys

_SAMPLE_SENTENCES = 2000
_UNSPACED = re.compile(r"[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def _joined(tokens: list[str], is_unspaced: bool) -> tuple[str, list[int]]:
    """Return the joined sentence and each token's offset. Unspaced scripts get spaces only between Latin words."""
    parts, starts, length = [], [], 0
    for before, token in zip(["", *tokens], tokens, strict=False):
        edges = before[-1:] + token[0]
        are_words = edges.isascii() and edges.isalnum() and len(before + token) > 2
        gap = " " * bool(before and (are_words or not is_unspaced))
        parts.append(gap + token)
        starts.append(length + len(gap))
        length += len(parts[-1])
    return "".join(parts), starts


def joined_sentences(sentences: Sequence[list[str]]) -> list[tuple[str, list[int]]]:
    """Return each sentence's text, and the offset of each of its tokens."""
    sample = [token for sentence in sentences[:_SAMPLE_SENTENCES] for token in sentence] or [""]
    is_unspaced = np.mean([bool(_UNSPACED.search(t)) for t in sample]) > 0.5 or max(map(len, sample)) == 1
    return [_joined(tokens, bool(is_unspaced)) for tokens in sentences]


def entity_rows(
    sentences: Sequence[list[tuple[str, Tag]]],
) -> tuple[list[str], list[list[dict[str, Any]]], list[tuple[int, int]]]:
    """Return each sentence's text and entities, and the sentence and token of each entity that begins with I or E."""
    kinds = list(dict.fromkeys(kind for sentence in sentences for _, (_, kind) in sentence))
    keys = dict(zip(kinds, category_keys(pl.Series(kinds, dtype=pl.String)), strict=True))
    first_spelling = {keys[kind]: kind for kind in reversed(kinds)}
    joined = joined_sentences([[token for token, _ in sentence] for sentence in sentences])
    entities, repaired = [], []
    for row, (sentence, (text, starts)) in enumerate(zip(sentences, joined, strict=True)):
        found = chunks([(prefix, first_spelling[keys[kind]]) for _, (prefix, kind) in sentence])
        repaired += [(row, first) for first, _, _ in found if sentence[first][1][0] in "IE"]
        spans = [(starts[first], starts[end - 1] + len(sentence[end - 1][0]), kind) for first, end, kind in found]
        entities.append([{"text": text[a:b], "type": kind, "start": a, "end": b} for a, b, kind in spans])
    return [text for text, _ in joined], entities, repaired
