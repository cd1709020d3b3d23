"""A corpus: its vocabulary, its split, and the pre-training objectives that its layout allows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.config import PRETRAINING, Settings, given_or
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.data.corpus.documents import FEWEST_TO_SPLIT, Documents, copies_in, hold_out
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.seen import corpus_record, new_documents
from addnorm.data.corpus.token_cache import TokenCache, cached_tokens
from addnorm.data.corpus.token_files import Segmentation
from addnorm.data.corpus.tokenising import DEFAULT_LENGTH, LEAST_PAIR_SHARE, corpus_stats, tokenised, why_no_pairs
from addnorm.data.text.language import detect_language
from addnorm.data.text.seen import TrainingRecord
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.vocabulary import LEAST_ADDED_COUNT, learn_vocabulary, missing_characters, tokens_to_add
from addnorm.methods.neural.sizing import TransformerOptions, base_config, new_bert_config
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.store.bases import Base
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.problem.base import Problem
from addnorm.tasks.problem.source import Source
from addnorm.train.schedule import DataSize


def corpus_size(train: Documents, valid: Documents) -> DataSize:
    return DataSize(len(train.rows), len(train.tokens) / len(train.rows), len(valid.rows))


def starting_config(base: Base | None, options: TransformerOptions) -> BertConfig:
    """Return the architecture, whose vocabulary may yet grow."""
    return base_config(base, options) if base else new_bert_config(options, 1)


@dataclass(frozen=True, kw_only=True)
class CorpusProblem(Problem):
    settings_read = (*PRETRAINING, "lowercase", "valid_share", "split")

    task: Pretrain
    train: Documents
    valid: Documents  # The same object as `train` if there are too few documents to hold any out.
    base: Base | None = None  # The base model whose vocabulary a new run uses.

    @classmethod
    def of(cls, source: Source, task: type[Pretrain], reason: str) -> Self:
        settings = source.settings
        base = source.open_base(settings.base) if settings.base else None
        # The architecture and the paths are checked before the slow passes over the text.
        config = starting_config(base, TransformerOptions.of(settings))
        allows_pairs = base is None or _base_allows_pairs(base, settings)
        corpus, other = _open_corpora(source)
        stats = corpus_stats(corpus)
        tokenizer = _vocabulary(stats, settings, base)
        max_length = given_or(settings.max_length, min(DEFAULT_LENGTH, config.max_positions))
        cache = tokenised(corpus, stats, tokenizer, max_length)
        train, valid, is_seen = _split(cache, other, settings, _earlier_record(source))
        has_pairs = allows_pairs and _use_pairs(corpus.name, train, valid, settings)
        objectives = {"mlm": settings.mlm is not False, "nsp": has_pairs}
        facts = {
            "task": task.name,
            **_describe_text(corpus, stats, cache),
            "allows_pairs": has_pairs or why_no_pairs(train) is None,
            "split": {"train": len(train), "valid": 0 if valid is train else len(valid)},
            **({"on_training_rows": True} if is_seen else {}),
            "objectives": objectives,
            "base": base and base.name,
        }
        fitted = task(heads=tuple(name for name, is_on in objectives.items() if is_on))
        return cls(
            source=source, task=fitted, columns={"text": "text"}, facts=facts, train=train, valid=valid, base=base
        )

    @classmethod
    def restore(cls, source: Source, task: Pretrain, plan: Mapping[str, Any]) -> Self:
        tokenizer = PretrainingSpec.from_json(plan["inputs"], plan["tokenizers"]).preprocessor.tokenizer
        (corpus, other), split = _open_corpora(source), plan["split"]

        def cache_of(text: Corpus, part: str) -> TokenCache:
            segmentation = entry(split.get(part, split["train"]), "segmentation", Segmentation)
            return cached_tokens(text, corpus_stats(text), tokenizer, segmentation)

        cache = cache_of(corpus, "train")
        caches = {"train": cache, "valid": cache_of(other, "valid") if other else cache}
        parts = {name: Documents(caches[name], part["starts"], part["ends"]) for name, part in split.items()}
        train = parts["train"]
        valid = parts.get("valid", Documents.all(caches["valid"]) if other else train)
        return cls(source=source, task=task, columns={"text": "text"}, facts=plan["facts"], train=train, valid=valid)

    def reads(self) -> set[str]:
        return super().reads() - (set() if self.base else {"add_characters"})

    def split(self) -> dict[str, Any]:
        parts = {"train": self.train} | ({} if self.valid is self.train else {"valid": self.valid})
        return {
            name: {"segmentation": asdict(part.cache.segmentation), "starts": part.starts, "ends": part.ends}
            for name, part in parts.items()
        }

    def fingerprint(self) -> str:
        return self.train.cache.folder.name + self.valid.cache.folder.name  # A cache is named by its text's hash.

    def record(self) -> TrainingRecord:
        return corpus_record(self.train, _earlier_record(self.source))


def _earlier_record(source: Source) -> TrainingRecord | None:
    """Return the record of the text that `--base` was pre-trained on, if addnorm did that."""
    model = source.base_model
    return model.record if model and model.task.data_format == DataFormat.CORPUS else None


def _describe_text(corpus: Corpus, stats: CorpusStats, cache: TokenCache) -> dict[str, Any]:
    totals, tokenizer = cache.totals, cache.tokenizer
    unknown = dict(missing_characters(stats, tokenizer))
    characters = sum(count for character, count in stats.characters.items() if tokenizer.words(character))
    return {
        "rows": totals.documents,
        "columns": {},
        "files": sum(isinstance(one, Path) for one in corpus.sources),
        "documents": totals.documents,
        "sentences": totals.sentences,
        "tokens": totals.tokens,
        "language": detect_language(pl.Series(stats.sample[:: 1 + len(stats.sample) // 5000])),
        "vocabulary": tokenizer.size,
        "unknown_rate": sum(unknown.values()) / characters,
        "unknown_characters": dict(list(unknown.items())[:20]),
        "whole_word": cache.segmentation.whole_word,
        "max_length": cache.segmentation.max_length,
    }


def _open_corpora(source: Source) -> tuple[Corpus, Corpus | None]:
    """Return the training corpus, and the validation corpus if the user gave one."""
    corpus = Corpus.open(source.data, source.settings)
    valid = None if source.valid is None else Corpus.open(source.valid, source.settings)
    return corpus.without(valid) if valid else corpus, valid


def _vocabulary(stats: CorpusStats, settings: Settings, base: Base | None) -> Tokenizer:
    if base is None:
        return learn_vocabulary(stats, settings.vocab_size, given_or(settings.lowercase, True))
    tokenizer = base.tokenizer.lowercased_if_needed(base.name)
    if tokenizer.mask_id is None and settings.mlm is not False:
        raise ConfigError(message("base-without-mask-token", name=base.name))
    if not settings.add_characters:
        return tokenizer
    if settings.freeze:
        raise ConfigError(message("setting-freeze-with-added-characters"))
    added = tokens_to_add(stats, tokenizer)
    characters = [token for token in added if len(token) == 1]
    id = "vocabulary-extended" if added else "vocabulary-not-extended"
    notify(message(id, count=len(characters), least=LEAST_ADDED_COUNT, characters=listing(characters)))
    return tokenizer.extended(added, base.config.vocab_size) if added else tokenizer


def _split(
    cache: TokenCache, valid: Corpus | None, settings: Settings, record: TrainingRecord | None
) -> tuple[Documents, Documents, bool]:
    """Return the training and the validation documents, and whether this run or its base trains on the latter."""
    everything = Documents.all(cache)
    if valid is not None:
        other = tokenised(valid, corpus_stats(valid), cache.tokenizer, cache.segmentation.max_length)
        is_held = ~copies_in(other, everything) | (settings.split == "random")
        if (is_new := new_documents(other, record)) is not None:
            is_held &= is_new
        if not is_held.any():
            return everything, Documents.all(other), True
        if not is_held.all():
            notify(message("corpus-seen-documents", name=valid.name, count=is_held.sum()))
        return everything, Documents.where(other, is_held), False
    if len(everything) >= FEWEST_TO_SPLIT:
        is_new = new_documents(cache, record)
        among = np.flatnonzero(is_new) if is_new is not None and is_new.sum() >= 2 else None
        is_held = hold_out(cache, settings.valid_share, settings.seed, among)
        if settings.split != "random":
            is_held = copies_in(cache, Documents.where(cache, is_held))
        if (~is_held).sum() >= 2:
            is_seen = is_new is not None and among is None
            return Documents.where(cache, ~is_held), Documents.where(cache, is_held), is_seen
    notify(message("corpus-too-small"))
    return everything, everything, False


def _base_allows_pairs(base: Base, settings: Settings) -> bool:
    if base.takes_sentence_pairs or settings.nsp is False:
        return base.takes_sentence_pairs
    if settings.nsp or settings.mlm is False:
        raise ConfigError(message("base-without-nsp", name=base.name))
    notify(message("nsp-not-in-base", name=base.name))
    return False


def _use_pairs(name: str, train: Documents, valid: Documents, settings: Settings) -> bool:
    """Return whether to train next-sentence prediction. Raise if the settings require it but the corpus cannot."""
    if settings.nsp is False:
        return False
    is_required = settings.nsp or settings.mlm is False
    if reason := why_no_pairs(train, 0.0 if settings.nsp and settings.mlm is not False else LEAST_PAIR_SHARE):
        if is_required:
            raise DataError(message("text-cannot-train-nsp", name=name, reason=reason))
        notify(message("nsp-not-trained", name=name, reason=reason))
        return False
    totals = train.cache.totals
    if (share := 1 - totals.rows_with_joints / totals.rows) >= 0.05:
        id = "nsp-singles-train-nothing" if settings.mlm is False else "nsp-singles-train-mlm"
        notify(message(id, name=name, share=share))
    if not valid.allow_pairs:
        problem = message("nsp-few-held-out")
        if settings.mlm is False:
            raise DataError(message("text-nothing-to-score", problem=problem))
        notify(message("nsp-not-scored", problem=problem))
    return True
