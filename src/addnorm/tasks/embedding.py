"""One vector for each text. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from addnorm.errors import plural
from addnorm.notices import notify
from addnorm.tasks.text_inputs import TextInputs
from addnorm.train.batching import split_by_tokens

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from addnorm.tasks.base import ForwardFn, Tick

_TOKENS_AT_ONCE = 4000


@dataclass
class StateInputs(TextInputs):
    """One text into a bare BERT, whose outputs are every token's last hidden state."""

    kind = "states"
    per_token = True

    def describe(self) -> str:
        return f"BERT: {self.describe_shape()}"


def embed_texts(
    inputs: StateInputs, run: ForwardFn, texts: Sequence[str], pooling: str, tick: Tick
) -> NDArray[np.float32]:
    limit = inputs.max_length
    encoded = inputs.tokenizer.encode(texts, max_length=limit, truncate=inputs.truncate)
    if cut := int((encoded.full_lengths > limit).sum()):
        kept = "start and end are" if inputs.truncate == "head_tail" else "start is"
        notify(f"{plural(cut, 'text')} ({cut / len(texts):.1%}) ran past {limit} tokens; the {kept} kept.")
    vectors, done = np.empty((len(texts), inputs.network["width"]), np.float32), 0
    for rows in split_by_tokens(np.argsort(encoded.lengths, kind="stable"), encoded.lengths, _TOKENS_AT_ONCE):
        states = np.split(run(encoded, rows, lambda _: None), np.cumsum(encoded.lengths[rows])[:-1])
        vectors[rows] = [state[0] if pooling == "cls" else state.mean(axis=0) for state in states]
        tick(done := done + len(rows))
    return vectors
