"""A BERT with its pre-training heads: one that `pretrain` made, or a Hugging Face checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError, DataError, ModelError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.core.progress import progress_bar
from addnorm.data.corpus.documents import Documents
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.seen import new_documents
from addnorm.data.corpus.tokenising import DEFAULT_LENGTH, corpus_stats, tokenised, why_no_pairs
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.data.text.seen import TrainingRecord
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.neural.predictor import NetworkPredictor, RowNetwork
from addnorm.methods.predictor import AttentionView
from addnorm.methods.pretraining.spec import MASK, PretrainingSpec
from addnorm.methods.protocols import ForTransformers
from addnorm.store.bases import Base
from addnorm.store.families import TRAINED_LENGTH
from addnorm.tasks.pretrain import Pretrain

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from addnorm.methods.pretraining.training import PretrainModule


_MAX_SCORED_ROWS = 5000
_CLASS_ENDS = {
    ("mlm", "nsp"): "ForPreTraining",
    ("mlm",): "ForMaskedLM",
    ("nsp",): "ForNextSentencePrediction",
    (): "Model",
}


@dataclass(frozen=True, kw_only=True)
class PretrainedPredictor(NetworkPredictor):
    """Its prediction for a text is that text with each [MASK] filled in."""

    noun = message("model-kind-pretrained")

    task: Pretrain
    spec: PretrainingSpec

    @property
    def tokenizer(self) -> Tokenizer:
        return self.spec.preprocessor.tokenizer

    def _mask_probabilities(self, texts: Sequence[str]) -> Iterator[Tensor]:
        from addnorm.methods.pretraining.runtime import mask_probabilities

        return mask_probabilities(self.spec.preprocessor, self.network, texts)

    def fill(self, text: str, top: int) -> list[list[dict[str, Any]]]:
        if not MASK.search(text := self._with_usual_masks(_valid_text(text))):
            raise DataError(message("text-without-mask"))
        self._require("mlm")
        self._note_unknown([MASK.sub(" ", text)])
        tops = [row.topk(min(top, len(row))) for row in self._mask_probabilities([text])]
        spelling = self.tokenizer.spelling
        return [
            [{"token": spelling(token), "probability": p} for p, token in zip(ps.tolist(), ids.tolist(), strict=True)]
            for ps, ids in tops
        ]

    def follows(self, first: str, second: str) -> float:
        from addnorm.methods.pretraining.runtime import next_probability

        self._require("nsp")
        first, second = _valid_text(first), _valid_text(second)
        self._note_unknown([first, second])
        return next_probability(self.spec.preprocessor, self.network, first, second)

    def predictions(self, table: Table) -> Array:
        import torch

        self._require("mlm")
        texts = list(map(self._with_usual_masks, table.texts("text")))
        if unmasked := sum(not MASK.search(text) for text in texts):
            if unmasked == len(texts) and not table.is_chunk:
                raise DataError(message("text-without-mask-to-predict"))
            notify(message("masks-absent", count=unmasked))
        special, rows = torch.tensor(self.tokenizer.special_ids), self._mask_probabilities(texts)
        best = (
            self.tokenizer.spelling(int(row.index_fill(0, special, -1).argmax())).removeprefix("##") for row in rows
        )
        filled = []
        with progress_bar("predicting", len(texts), "rows") as tick:
            for text in texts:
                filled.append(MASK.sub(lambda _: next(best), text))
                tick(len(filled))
        return np.array(filled, dtype=object)

    def score_corpus(
        self, data: Data, settings: Settings, record: TrainingRecord | None
    ) -> tuple[dict[str, Any], bool]:
        from addnorm.methods.pretraining.training import warn_if_guessing

        positions = self.spec.config.max_positions
        max_length = given_or(settings.max_length, min(DEFAULT_LENGTH, self.spec.preprocessor.trained_length))
        if max_length > positions:
            raise ConfigError(message("setting-length-past-positions", length=max_length, positions=positions))
        self._require(self.task.heads[0] if self.task.heads else "mlm", to_answer=False)
        corpus = Corpus.open(data, settings)
        tokenizer = self.tokenizer.lowercased_if_needed(self.name)  # As in `pretrain`, for comparable scores.
        cache = tokenised(corpus, corpus_stats(corpus), tokenizer, max_length)
        documents, is_new = Documents.all(cache), new_documents(cache, record)
        if not (is_seen := is_new is not None and is_new.sum() < 2) and is_new is not None:
            documents = Documents.where(cache, is_new)
            notify(message("corpus-seen-documents", name=corpus.name, count=len(documents)))

        module, total = self._scoring_module(corpus.name, documents), len(documents.rows)
        if (rows := min(given_or(settings.valid_rows, _MAX_SCORED_ROWS), total)) < total:
            notify(message("corpus-partly-scored", count=rows, total=total))
        with progress_bar("scoring", rows, "examples") as tick:
            metrics = module.validate(self.network, rows, tick).metrics
        warn_if_guessing(self.name, metrics, cache.tokenizer.size)
        found = module.against_baselines(rows, message("baseline-own-unigram"))
        return {"rows": rows, "metrics": metrics, **found}, bool(is_seen)

    def _scoring_module(self, name: str, documents: Documents) -> PretrainModule:
        from addnorm.methods.neural.runtime import device_of
        from addnorm.methods.pretraining.training import PretrainModule
        from addnorm.store.pretrained import HEADS, warn_if_untrained
        from addnorm.train.hardware import Hardware

        for head in HEADS:
            warn_if_untrained(self.network, head, self.name)
            if head not in self.task.heads and (head == "mlm" or self.spec.config.predicts_next_sentence):
                notify(message("head-not-scored", name=self.name, head=lookup("head-name", head)))
        mlm, nsp = "mlm" in self.task.heads, "nsp" in self.task.heads
        if nsp and (reason := why_no_pairs(documents)):
            problem = message("nsp-cannot-score", name=name, reason=reason)
            if not mlm:
                raise DataError(problem)
            notify(problem)
            nsp = False
        task = Pretrain(heads=("mlm",) * mlm + ("nsp",) * nsp)
        return PretrainModule(Hardware(device_of(self.network)), self.spec, task, documents, documents)

    def _with_usual_masks(self, text: str) -> str:
        return text.replace(self.tokenizer.mask_token, "[MASK]")

    def _require(self, head: str, *, to_answer: bool = True) -> None:
        from addnorm.store.pretrained import is_untrained

        if head == "nsp" and not (config := self.spec.config).predicts_next_sentence:
            raise ModelError(message("model-family-without-nsp", name=self.name, family=config.family_name))
        if head not in self.task.heads:
            raise ModelError(message("model-without-head", name=self.name, head=lookup("head-name", head)))
        if head == "mlm" and self.tokenizer.mask_id is None:
            raise ModelError(message("model-without-mask-token", name=self.name))
        if to_answer and is_untrained(self.network, head):
            raise ModelError(message("model-head-untrained", head=lookup("head-name", head), name=self.name))

    def _note_unknown(self, texts: list[str]) -> None:
        if unknown := self.tokenizer.unknown_pieces(texts):
            notify(message("vocabulary-lacks", tokens=listing(unknown, 5)))

    def bare_encoder(self) -> EncoderPredictor:
        return EncoderPredictor.of(self.network.bert, self.tokenizer, self.spec.preprocessor.trained_length)

    def attention(self, texts: Sequence[str]) -> list[AttentionView]:
        from addnorm.methods.neural.attention import encoder_views

        return encoder_views(
            self.bare_encoder(), [MASK.sub(lambda _: self.tokenizer.mask_token, text) for text in texts]
        )

    def for_onnx(self) -> RowNetwork:
        return self.bare_encoder()

    def for_transformers(self, longest: float | None) -> ForTransformers:
        config = {TRAINED_LENGTH: self.spec.preprocessor.trained_length}
        return ForTransformers(
            weights=self.network.state_dict(), class_suffix=_CLASS_ENDS[self.task.heads], config=config
        )


def _valid_text(text: object) -> str:
    if not isinstance(text, str):
        raise DataError(message("text-not-a-string", type=type(text).__name__))
    return text.encode(errors="replace").decode()  # A console in another encoding can pass lone surrogates.


def open_pretrained(base: Base, device: torch.device) -> PretrainedPredictor:
    """Open a Hugging Face encoder with whichever pre-training heads it has."""
    from addnorm.methods.neural.runtime import TorchForward
    from addnorm.store.pretrained import HEADS, load_pretrainer

    network = load_pretrainer(base, base.config).to(device)
    task = Pretrain(heads=tuple(head for head in HEADS if getattr(network, head) is not None))
    spec = PretrainingSpec.of(base.config, base.tokenizer, base.trained_length)
    return PretrainedPredictor(task=task, spec=spec, forward=TorchForward(network, spec), name=base.name)
