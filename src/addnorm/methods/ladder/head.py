"""The ladder's linear head as a plan stores it, and the frozen encoders that it may read. No torch is imported."""

# N rows, F features, O outputs

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from addnorm.core.arrays import Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.data.io.table import Rows
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.store.bases import Base

FIRST_ROWS = 1000  # The training rows that are read first. They and the validation rows choose the layers.


class Candidate(NamedTuple):
    """An encoder that the head may read, with all its layers."""

    spec: ProbeSpec
    base: Base


@dataclass(frozen=True, kw_only=True)
class SolvedHead:
    layers: list[int]  # How many layers the head reads of each encoder that it keeps.
    rows: Rows  # The training rows that it learnt from, as places among the problem's training rows.
    weight: Floats  # (F, O)
    bias: Floats
    valid_outputs: Floats  # For the first validation rows.
    training_outputs: Floats  # For `rows`, out of fold.
    has_stalled: bool  # Whether the n-gram model leaves errors that frozen layers do not mend.


def head_spec(candidates: Sequence[Candidate], layers: Sequence[int]) -> TextSpec:
    """Return the spec of a head on so many layers of the first candidate, and of the second if `layers` has two."""
    if len(candidates) < len(layers):
        raise ModelError(message("run-second-encoder-missing"))
    first, *others = (one.spec.with_layers(count) for one, count in zip(candidates, layers, strict=False))
    if others:
        return first.with_second(others[0])
    inputs = TextPreprocessor(**{one.name: getattr(first.preprocessor, one.name) for one in fields(TextPreprocessor)})
    return TextSpec(preprocessor=inputs, config=first.config, base_name=first.base_name)
