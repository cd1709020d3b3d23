"""The predictor of every labelled model that has a BERT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import DataError, ModelError, listing
from addnorm.core.messages import message
from addnorm.core.progress import Tick, progress_bar
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.neural.predictor import RowPredictor
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.predictor import AttentionView, Explainer, TokenSaliency

_CHUNK_ROWS = 10_000  # A cascade holds the tokens of this many rows at a time.


@dataclass(frozen=True, kw_only=True)
class TextPredictor(RowPredictor):
    noun = message("model-kind-text")

    spec: TextSpec
    is_imported: bool = False  # A Hugging Face checkpoint stores no column names.

    def outputs_in_chunks(self, table: Table, asked: Rows) -> Iterator[tuple[Rows, Array]]:
        """Yield chunks of the `asked` rows with their outputs. Only those rows are tokenised."""
        starts = range(0, len(asked), _CHUNK_ROWS)
        chunks = [asked[start : start + _CHUNK_ROWS] for start in starts]
        encodings = self.spec.preprocessor.encode_chunks(table, chunks)
        with progress_bar("predicting", len(asked), "rows") as tick:
            for encoded, rows, start in zip(encodings, chunks, starts, strict=True):
                yield rows, self.forward(encoded, np.arange(len(rows)), partial(_tick_from, start, tick))

    def bare_encoder(self) -> EncoderPredictor:
        inputs = self.spec.preprocessor
        return EncoderPredictor.of(self.network.bert, inputs.tokenizer, inputs.max_length, inputs.truncate)

    def attention(self, texts: Sequence[str]) -> list[AttentionView]:
        from addnorm.methods.neural.attention import encoder_views

        names = text_columns(self.columns)
        if not len(names) <= len(texts) <= len(names) + len(self.optional_columns):
            raise DataError(message("text-one-per-column", columns=listing(names), given=len(texts)))
        return encoder_views(self.bare_encoder(), texts, self.spec.preprocessor.prompt)

    def explainer(self) -> Explainer:
        if not self.forward.is_torch:
            raise ModelError(message("model-bundle-cannot-explain"))
        return Explainer(self.saliency, None)

    def saliency(self, table: Table, predictions: Array) -> list[list[TokenSaliency]]:
        from addnorm.methods.neural.saliency import gradient_norms

        inputs, found = self.spec.preprocessor, []
        rows = zip(*map(table.texts, text_columns(self.columns)), strict=True)
        for texts, norms in zip(rows, gradient_norms(self.network, self.spec, table, predictions), strict=True):
            origins = inputs.origins([text.strip() for text in texts])  # A model reads its texts trimmed.
            found.append([TokenSaliency(*both) for both in zip(origins, norms, strict=True)])
        return found


def _tick_from(start: int, tick: Tick, done: int) -> None:
    tick(start + done)
