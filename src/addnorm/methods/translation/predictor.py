"""The predictor of a translation model, which runs beam search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.core.progress import progress_bar
from addnorm.data.io.table import Table
from addnorm.methods.neural.predictor import NetworkPredictor
from addnorm.methods.predictor import AttentionView
from addnorm.methods.translation.decoding import Search, search_all, search_by_graph
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import END
from addnorm.tasks.translate import USUAL_BEAMS, Translation, beam_count


@dataclass(frozen=True, kw_only=True)
class TranslationPredictor(NetworkPredictor):
    noun = message("model-kind-translation")

    spec: Seq2SeqSpec
    source: str | None = None  # The column to read, if it is not the one of training.
    beams: int = USUAL_BEAMS
    n_best: int = 1
    length_penalty: float = 1.0

    def with_settings(self, settings: Settings) -> Self:
        beams, penalty = beam_count(settings), given_or(settings.length_penalty, 1.0)
        return replace(self, source=settings.source, beams=beams, n_best=settings.n_best or 1, length_penalty=penalty)

    def searcher(self) -> Search:
        if self.forward.module is None:
            return partial(search_by_graph, self.forward)
        from addnorm.methods.translation.runtime import search_by_network

        return partial(search_by_network, self.network, self.spec.preprocessor)

    def predictions(self, table: Table) -> Array:
        """Return the `n_best` outputs for each row, and warn of unreliable ones. An empty text gets empty outputs."""
        preprocessor, wanted = self.spec.preprocessor, self.n_best
        texts = table.strings(self.source or preprocessor.source)
        rows = np.flatnonzero(texts.is_not_null().to_numpy()).tolist()
        whole = dict(zip(rows, preprocessor.source_tokenizer.encode(texts.drop_nulls().to_list()), strict=True))
        cut = {row for row in rows if len(whole[row]) > preprocessor.max_length}
        sources = [
            np.append(whole[row][: preprocessor.max_length - 1], END) if row in cut else whole[row] for row in rows
        ]
        with progress_bar("translating", len(rows), "texts") as tick:
            found = search_all(
                self.searcher(), self.spec, sources, tick, beams=self.beams, length_penalty=self.length_penalty
            )

        outputs: list[list[Translation]] = [[("", None, True)] * wanted] * len(table)
        for row, best in zip(rows, found, strict=True):
            outputs[row] = [
                (preprocessor.target_tokenizer.decode(ids), score, ids[-1] == END and row not in cut)
                for score, ids in best[:wanted]
            ]
        unended = [row for row, ((_, ids), *_) in zip(rows, found, strict=True) if ids[-1] != END]
        long = [row for row in rows if len(whole[row]) > preprocessor.longest_source and row not in cut]
        broken = [row for row in rows if "\ufffd" in outputs[row][0][0]]
        for fault, faulty in {"broken": broken, "cut": sorted(cut), "long": long, "unended": unended}.items():
            if faulty:
                first, limit = table.place(faulty[0]), preprocessor.max_length
                notify(lookup("translated", fault, source=table.source, count=len(faulty), place=first, limit=limit))
        return np.fromiter(outputs, dtype=object, count=len(outputs))

    def attention(self, texts: Sequence[str]) -> list[AttentionView]:
        from addnorm.methods.translation.runtime import translation_views

        if len(texts) > 1:
            raise ConfigError(message("text-one-to-translate"))
        return translation_views(self.network, self.spec.preprocessor, texts[0], USUAL_BEAMS)
