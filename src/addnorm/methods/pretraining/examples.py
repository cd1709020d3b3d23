"""Drawing pre-training examples from a tokenised corpus: `[CLS] A [SEP] B [SEP]`, or `[CLS] text [SEP]`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from addnorm.data.corpus.documents import Documents
from addnorm.data.corpus.token_files import SPECIALS_IN_A_PAIR
from addnorm.data.io.table import Rows
from addnorm.nn.objectives import IS_NEXT, NO_LABEL, NOT_NEXT, Masker

_SHORTENED_SHARE = 0.1  # The share of pairs that are shortened, so that the model also sees short inputs.


@dataclass(frozen=True)
class Example:
    ids: Rows
    word_starts: NDArray[np.bool_]
    first_length: int  # Tokens in segment 0.
    label: int

    @property
    def segments(self) -> Rows:
        return (np.arange(len(self.ids)) >= self.first_length).astype(np.int64)


class _Sampler:
    """Draws examples, holding the memory maps for one `draw_examples` call. A "joint" is a sentence boundary."""

    def __init__(self, documents: Documents, rng: np.random.Generator) -> None:
        cache, self.documents, self.rng = documents.cache, documents, rng
        self.cls_id, self.sep_id = cache.tokenizer.cls_id, cache.tokenizer.sep_id
        self.tokens, self.joints, self.word_starts = map(cache.mapped, ("tokens", "joints", "word_starts"))
        self.first_token, self.first_joint = map(cache.mapped, ("first_token", "first_joint"))

    def _example(self, sides: list[slice], label: int) -> Example:
        ids = np.concatenate([[self.cls_id], *(part for side in sides for part in (self.tokens[side], [self.sep_id]))])
        word_starts = np.ones(len(ids), np.bool_)
        if len(self.word_starts):
            flags = [part for side in sides for part in ([True], self.word_starts[side][1:], [True])]
            word_starts[1:] = np.concatenate(flags)
        return Example(ids, word_starts, sides[0].stop - sides[0].start + 2, label)

    def single(self, document: int, place: float, room: int) -> Example:
        """Return an example of at most `room` tokens, centred on the fraction `place` of the way through a document."""
        first, end = self.first_token[document : document + 2]
        start = max(first, min(first + int(place * (end - first)) - room // 2, end - room))
        return self._example([slice(start, min(start + room, end))], NO_LABEL)

    def _boundary_in_other_document(self, document: int) -> tuple[int, int]:
        """Draw another document's sentence boundary, and return its token position and that document."""
        joints, (first, end) = self.documents.joints, self.first_joint[document : document + 2]
        rank = self.rng.integers(len(joints) - (end - first))  # A direct draw: rejection sampling could stall.
        joint = joints.at(rank + (end - first) * (rank >= joints.rank(first)))
        return int(self.joints[joint]), int(np.searchsorted(self.first_joint, joint, side="right")) - 1

    def pair(self, document: int, place: float, room: int) -> Example:
        """Return a pair split at the sentence boundary near `place`, or a single text if the document has none.

        B starts at that boundary or at one in another document. The same rule sets B's length in both cases.
        """
        first, end = self.first_joint[document : document + 2]
        if first == end:
            return self.single(document, place, room)
        if self.rng.random() < _SHORTENED_SHARE:
            room = int(self.rng.integers(min(8, room), room + 1))
        joint = int(self.joints[min(first + int(place * (end - first)), end - 1)])
        start, other = self._boundary_in_other_document(document) if self.rng.random() < 0.5 else (joint, document)
        before, after = joint - self.first_token[document], self.first_token[other + 1] - start
        length_a = min(before, max(1, round(self.rng.uniform(0.25, 0.75) * room), room - after), room - 1)
        length_b = min(after, room - length_a)
        truth = self.tokens[joint : min(joint + length_b, self.first_token[document + 1])]
        # A corpus with repeated passages can offer the true next sentence from another document.
        label = IS_NEXT if np.array_equal(self.tokens[start : start + len(truth)], truth) else NOT_NEXT
        return self._example([slice(joint - length_a, joint), slice(start, start + length_b)], label)


def draw_examples(
    documents: Documents, ranks: Rows, rng: np.random.Generator, *, pairs: bool, length: int | None = None
) -> list[Example]:
    """Draw an example for each row in `ranks`, or enough to cover the row if `length` is shorter than the cache's."""
    cache, sampler = documents.cache, _Sampler(documents, rng)
    length = min(length or cache.segmentation.max_length, cache.segmentation.max_length)
    draw = sampler.pair if pairs and documents.allow_pairs else sampler.single
    first_row, rows = cache.mapped("first_row"), documents.rows.at(ranks)
    examples = []
    for row, document in zip(rows.tolist(), (np.searchsorted(first_row, rows, side="right") - 1).tolist(), strict=True):
        row_count = first_row[document + 1] - first_row[document]
        row_length = (sampler.first_token[document + 1] - sampler.first_token[document]) / row_count
        count = max(1, round((row_length + SPECIALS_IN_A_PAIR) / length))
        for part in range(count):
            place = (row - first_row[document] + (part + rng.random()) / count) / row_count
            examples.append(draw(document, place, length - SPECIALS_IN_A_PAIR))
    return examples


@dataclass(frozen=True)
class Masked:
    """An example after masking. `ids` is the network's input."""

    example: Example
    ids: Rows
    chosen: Rows  # Positions in `ids` to predict. The targets are `example.ids[chosen]`.


def mask_examples(examples: Sequence[Example], masker: Masker, share: float, rng: np.random.Generator) -> list[Masked]:
    """Mask `share` of each example's tokens."""
    lengths_B = [len(example.ids) for example in examples]
    ids_T = np.concatenate([example.ids for example in examples])
    starts_T = np.concatenate([example.word_starts for example in examples])
    masked_T, chosen_T = masker.mask(ids_T, lengths_B, starts_T, share, rng)
    cuts = np.cumsum(lengths_B)[:-1]
    parts = zip(examples, np.split(masked_T, cuts), np.split(chosen_T, cuts), strict=True)
    return [Masked(example, ids, np.flatnonzero(chosen)) for example, ids, chosen in parts]
