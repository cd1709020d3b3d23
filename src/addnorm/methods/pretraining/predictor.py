"""A BERT with its pre-training heads: one that `pretrain` made, or a Hugging Face checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import torch
from torch import Tensor

from addnorm.analysis.findings import Findings, examine_corpus
from addnorm.core.config import SCORING_A_CORPUS, Settings, given_or, require_count
from addnorm.core.errors import ConfigError, DataError, ModelError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.data.corpus.documents import Documents
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.seen import new_documents
from addnorm.data.corpus.tokenising import DEFAULT_LENGTH, corpus_stats, tokenised, why_no_pairs
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.text.texts import read_texts
from addnorm.methods.neural.attention import encoder_views
from addnorm.methods.neural.examples import CorpusDataset
from addnorm.methods.pretraining.runtime import MASK, TextEncoder, mask_probabilities, next_probability
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.methods.pretraining.training import PretrainModule, warn_if_guessing
from addnorm.model.trained import TrainedModel
from addnorm.nn import BertPretrainer
from addnorm.report.attention_page import AttentionView
from addnorm.store.bases import Base
from addnorm.store.families import TRAINED_LENGTH
from addnorm.store.pretrained import HEADS, is_untrained, load_pretrainer, warn_if_untrained
from addnorm.tasks.pretrain import Pretrain
from addnorm.train.hardware import Hardware

_MAX_SCORED_ROWS = 5000
_CLASS_ENDS = {
    ("mlm", "nsp"): "ForPreTraining",
    ("mlm",): "ForMaskedLM",
    ("nsp",): "ForNextSentencePrediction",
    (): "Model",
}


class LanguageModel(TrainedModel):
    target = classes = None
    _spec: PretrainingSpec
    _network: BertPretrainer

    def __init__(self, task: Pretrain, spec: PretrainingSpec, network: BertPretrainer, *more: Any) -> None:
        super().__init__(task, spec, network, *more)
        self._bert = TextEncoder(network.bert, spec.preprocessor.tokenizer, spec.preprocessor.trained_length)
        self._heads = task.heads

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self._name}, a {self._spec.config.family_name} with the heads {list(self._heads)}>"

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        require_count("top", top)
        if not MASK.search(text := self._with_usual_masks(_valid_text(text))):
            raise DataError("The text has no [MASK]. Put one in place of each token to fill in.")
        tokenizer = self._bert.tokenizer
        with collect():
            self._require("mlm")
            self._note_unknown([MASK.sub(" ", text)])
            tops = [row.topk(min(top, len(row))) for row in mask_probabilities(self._bert, self._network, [text])]
        return [
            [{"token": tokenizer.spelling(i), "probability": p} for p, i in zip(ps.tolist(), ids.tolist(), strict=True)]
            for ps, ids in tops
        ]

    def follows(self, first: str, second: str) -> float:
        with collect():
            self._require("nsp")
            first, second = _valid_text(first), _valid_text(second)
            self._note_unknown([first, second])
            return next_probability(self._bert, self._network, first, second)

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        with collect():
            self._require("mlm")
            table, texts = read_texts(data, Settings.for_inference(reading, "column"), ["text"])
            texts = list(map(self._with_usual_masks, texts))
            if unmasked := sum(not MASK.search(text) for text in texts):
                if unmasked == len(texts):
                    raise DataError(
                        "This model has no labels to predict: it fills in [MASK], and the input has none. To "
                        "predict a column, give the model to fit as --base."
                    )
                notify(message("masks-absent", count=unmasked))
            tokenizer, special = self._bert.tokenizer, torch.tensor(self._bert.tokenizer.special_ids)
            rows = mask_probabilities(self._bert, self._network, texts)
            best = (tokenizer.spelling(int(row.index_fill(0, special, -1).argmax())).removeprefix("##") for row in rows)
            filled = []
            with progress_bar("predicting", len(texts), "rows") as tick:
                for text in texts:
                    filled.append(MASK.sub(lambda _: next(best), text))
                    tick(len(filled))
            return Results(table, [pl.Series("prediction", filled, pl.String)])

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        settings, config = Settings.for_inference(reading, *SCORING_A_CORPUS), self._bert.bert.config
        max_length = given_or(settings.max_length, min(DEFAULT_LENGTH, self._bert.max_length))
        if max_length > config.max_positions:
            raise ConfigError(
                f"max_length={max_length} is past the model's {config.max_positions} positions. Lower it."
            )
        with collect() as warnings:
            self._require(self._heads[0] if self._heads else "mlm", to_answer=False)
            corpus = Corpus.open(data, settings)
            tokenizer = self._bert.tokenizer.lowercased_if_needed(
                self._name
            )  # As in `pretrain`, for comparable scores.
            cache = tokenised(corpus, corpus_stats(corpus), tokenizer, max_length)
            documents, is_new = Documents.all(cache), new_documents(cache, self._spec.reference)
            if not (is_seen := is_new is not None and is_new.sum() < 2) and is_new is not None:
                documents = Documents.where(cache, is_new)
                notify(message("corpus-seen-documents", name=corpus.name, count=len(documents)))
            module, total = self._scoring_module(corpus.name, documents), len(documents.rows)
            if (rows := min(given_or(settings.valid_rows, _MAX_SCORED_ROWS), total)) < total:
                notify(message("corpus-partly-scored", count=rows, total=total))
            with progress_bar("scoring", rows, "examples") as tick:
                metrics = module.validate(self._network, rows, tick).metrics
            warn_if_guessing(self._name, metrics, cache.tokenizer.size)
            unigram = module.unigram_scores(rows)
        found = {
            "task": self.task,
            "rows": rows,
            "pairs": module.pair_count(rows),
            "metrics": metrics,
            "baselines": {"unigram": {"description": message("baseline-own-unigram"), "metrics": unigram}},
        }
        return {**self._marked(found, bool(is_seen)), "warnings": list(warnings)}

    def _scoring_module(self, name: str, documents: Documents) -> PretrainModule:
        for head in HEADS:
            warn_if_untrained(self._network, head, self._name)
            if head not in self._heads and (head == "mlm" or self._spec.config.predicts_next_sentence):
                notify(message("head-not-scored", name=self._name, head=lookup("head-name", head)))
        mlm, nsp = "mlm" in self._heads, "nsp" in self._heads
        if nsp and (reason := why_no_pairs(documents)):
            problem = message("nsp-cannot-score", name=name, reason=reason)
            if not mlm:
                raise DataError(problem)
            notify(problem)
            nsp = False
        task = Pretrain(heads=("mlm",) * mlm + ("nsp",) * nsp)
        return PretrainModule(Hardware(self._device), task, self._spec, CorpusDataset(documents, documents), Settings())

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings:
        scores = self.evaluate(data, **reading)
        return self._marked(examine_corpus(scores, scores["rows"]), "on_training_rows" in scores)

    def examine_summary(self) -> Findings:
        return examine_corpus(self.summary, self.summary["recipe"]["valid_rows"])

    def _with_usual_masks(self, text: str) -> str:
        return text.replace(self._bert.tokenizer.mask_token, "[MASK]")

    def _require(self, head: str, *, to_answer: bool = True) -> None:
        if head == "nsp" and not (config := self._spec.config).predicts_next_sentence:
            raise ModelError(f"{self._name} is a {config.family_name}, which has no next-sentence head. Give a BERT.")
        if head not in self._heads:
            raise ModelError(
                f"{self._name} has no {lookup('head-name', head)} head. Choose a model that was pre-trained with one, "
                f"or train one with addnorm pretrain CORPUS --base {self._name}."
            )
        if head == "mlm" and self._bert.tokenizer.mask_id is None:
            raise ModelError(f"The vocabulary of {self._name} has no [MASK]. Choose another model.")
        if to_answer and is_untrained(self._network, head):
            raise ModelError(
                f"The {lookup('head-name', head)} head of {self._name} was never trained, so its answers would be "
                f"random. Choose another model, or train it with addnorm pretrain CORPUS --base {self._name}."
            )

    def _note_unknown(self, texts: list[str]) -> None:
        if unknown := self._bert.tokenizer.unknown_pieces(texts):
            notify(message("vocabulary-lacks", tokens=listing(unknown, 5)))

    def _attention_views(self, texts: Sequence[str]) -> list[AttentionView]:
        return encoder_views(self._bert, [MASK.sub(lambda _: self._bert.tokenizer.mask_token, text) for text in texts])

    def _text_encoder(self) -> TextEncoder:
        return self._bert

    def _for_transformers(self) -> tuple[dict[str, Tensor], str, dict[str, Any]]:
        return self._network.state_dict(), _CLASS_ENDS[self._heads], {TRAINED_LENGTH: self._bert.max_length}


def _valid_text(text: object) -> str:
    if not isinstance(text, str):
        raise DataError(f"Expected one text, but got a {type(text).__name__}. Give a string.")
    return text.encode(errors="replace").decode()  # A console in another encoding can pass lone surrogates.


def open_checkpoint(base: Base, device: torch.device) -> LanguageModel:
    """Open a Hugging Face encoder with whichever pre-training heads it has."""
    network = load_pretrainer(base, base.config).to(device)
    task = Pretrain(heads=tuple(head for head in HEADS if getattr(network, head) is not None))
    spec = PretrainingSpec.of(base.config, base.tokenizer, base.trained_length)
    return LanguageModel(task, spec, network, {"task": task.name, "base": base.name}, [], base.name)
