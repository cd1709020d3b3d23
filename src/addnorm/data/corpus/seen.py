"""The record of the text that a model was pre-trained on: a checksum of the start of each sentence.

Sentences are recognised again however the text is cut into files and documents.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from addnorm.data.corpus.documents import Documents
from addnorm.data.corpus.token_cache import TokenCache
from addnorm.data.io.table import Rows
from addnorm.data.text.seen import SeenRows, TrainingRecord

_TOKENS, _MULTIPLIER = 16, np.uint64(0x9E3779B97F4A7C15)  # Stored checksums depend on these values.
_SEEN_SHARE = 0.3  # A document was seen if this share of it was. New documents repeat some headings and stock phrases.
_BLOCK = 20_000  # Documents.


def _sentences(cache: TokenCache) -> Iterator[tuple[Rows, Rows, Rows]]:
    """Yield blocks of sentences: each one's document, its checksum, and the number of tokens in the checksum."""
    tokens, firsts, first_joints = (cache.mapped(name) for name in ("tokens", "first_token", "first_joint"))
    for start in range(0, cache.totals.documents, _BLOCK):
        end = min(start + _BLOCK, cache.totals.documents)
        edges = np.union1d(firsts[start : end + 1], cache.mapped("joints")[first_joints[start] : first_joints[end]])
        lengths, hashes = np.diff(edges).clip(max=_TOKENS), np.zeros(len(edges) - 1, np.uint64)
        for place in range(_TOKENS):
            hashes = (hashes + tokens[edges[:-1] + np.minimum(place, lengths - 1)].astype(np.uint64)) * _MULTIPLIER
        yield np.searchsorted(firsts, edges[:-1], side="right") - 1, (hashes >> 32).astype(np.int64), lengths


def corpus_record(train: Documents, earlier: TrainingRecord | None) -> TrainingRecord:
    seen = earlier.seen if earlier else SeenRows(limit=2**32)
    for documents, checksums, _ in _sentences(train.cache):
        seen = SeenRows.of(checksums[train.mask[documents]], seen)
    return TrainingRecord(seen=seen)


def new_documents(cache: TokenCache, record: TrainingRecord | None) -> NDArray[np.bool_] | None:
    """Return a mask of the documents that are known to be new to a model, or None if it is known to have seen none."""
    if record is None:
        return None
    known, new = np.zeros((2, cache.totals.documents), np.int32)
    for documents, checksums, lengths in _sentences(cache):
        np.add.at(known, documents, lengths * (checksums <= record.seen.limit))
        np.add.at(new, documents, lengths * record.seen.is_new(checksums))
    is_seen = known - new > _SEEN_SHARE * known
    return (known > 0) & ~is_seen if is_seen.any() else None
