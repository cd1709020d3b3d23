"""What a predictor may be able to do beside predicting. `Model` checks for each protocol when a user asks for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from addnorm.core.config import Settings
from addnorm.core.messages import Message
from addnorm.data.io.read import Data
from addnorm.data.series.panel import Windows
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.neural.predictor import NetworkPredictor
from addnorm.methods.predictor import AttentionView, LabelledPredictor
from addnorm.tasks.forecast import Forecast, Forecasts

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class ForTransformers:
    """A model as `transformers` stores it, and as that library would run it."""

    weights: dict[str, Tensor]
    class_suffix: str  # The end of the name of the transformers class.
    config: dict[str, Any]  # Further entries for config.json.
    pipeline: LabelledPredictor | None = None  # What transformers would predict. None if it runs the model as it is.
    differences: Sequence[Message] = ()  # The parts of the model that transformers does not have.
    has_own_decision: bool = False  # Whether costs or a threshold decide, which a metric such as the AUC would miss.
    facts: Mapping[str, Any] = field(default_factory=dict)  # Further entries for `export --json`.


@runtime_checkable
class HasEncoder(Protocol):
    def bare_encoder(self) -> EncoderPredictor:
        """Return the model's BERT without its head."""


@runtime_checkable
class ShowsAttention(Protocol):
    def attention(self, texts: Sequence[str]) -> list[AttentionView]:
        """Return the attention weights for one input, which has a text for each text column."""


@runtime_checkable
class ExportsToOnnx(Protocol):
    def for_onnx(self) -> NetworkPredictor:
        """Return the network that the bundle's graph computes."""


@runtime_checkable
class ExportsToTransformers(Protocol):
    def for_transformers(self, longest: float | None) -> ForTransformers:
        """`longest` is the most characters that a training row had, if that is known."""


class Forecasting(Protocol):
    """The predictor of the task `forecast`."""

    task: Forecast
    columns: dict[str, str]

    def forecasts(self, windows: Windows, *, is_back_test: bool) -> Forecasts:
        """From a window's origin on, a back-test reads only the columns that are always known in advance."""


@runtime_checkable
class FillsMasks(Protocol):
    """A BERT with its pre-training heads."""

    def fill(self, text: str, top: int) -> list[list[dict[str, Any]]]: ...

    def follows(self, first: str, second: str) -> float: ...

    def score_corpus(
        self, data: Data, settings: Settings, record: TrainingRecord | None
    ) -> tuple[dict[str, Any], bool]:
        """Return the scores on the documents that `record` lacks, and whether all were trained on and scored anyway."""
