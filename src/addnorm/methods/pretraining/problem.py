"""The profile of a corpus: its vocabulary, its split, and the pre-training objectives that its layout allows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.config import FEW_LABELS, LABELLED, TABLE_NETWORK, TRANSLATING, Settings, given_or
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import entry
from addnorm.data.corpus.documents import FEWEST_TO_SPLIT, Documents, copies_in, hold_out
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.seen import new_documents
from addnorm.data.corpus.token_cache import TokenCache, cached_tokens
from addnorm.data.corpus.token_files import Segmentation
from addnorm.data.corpus.tokenising import DEFAULT_LENGTH, LEAST_PAIR_SHARE, corpus_stats, tokenised, why_no_pairs
from addnorm.data.text.language import detect_language
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.vocabulary import LEAST_ADDED_COUNT, learn_vocabulary, missing_characters, tokens_to_add
from addnorm.methods.neural.examples import CorpusDataset
from addnorm.methods.neural.sizing import new_bert_config
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import Source
from addnorm.store.bases import Base
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.problem.base import DataProfile
from addnorm.tasks.problem.earlier import earlier_reference

_UNUSED_SETTINGS = (
    *("target", "task", "ignore", "types", "truncate", "head_lr", "pretrained", "output_activation", "day_first"),
    *(*LABELLED, *FEW_LABELS, *TRANSLATING, "quality", "source", "target_file", *TABLE_NETWORK),
)


@dataclass(frozen=True, kw_only=True)
class CorpusProfile(DataProfile):
    task: Pretrain
    spec: PretrainingSpec
    dataset: CorpusDataset
    on_training_rows: bool  # Whether this run or its base trains on the validation documents.
    files: int
    language: str
    characters: int
    unknown_characters: dict[str, int]

    @classmethod
    def of(cls, source: Source, task: type[Pretrain], reason: str) -> Self:
        settings = source.settings
        base = source.open_base(settings.base) if settings.base else None
        unused = settings.given_among(_UNUSED_SETTINGS if base else (*_UNUSED_SETTINGS, "add_characters"))
        if given := [name for name in unused if base or name != "activation"]:
            notify(message("unused-settings-pretraining", settings=listing(given)))
        # The architecture and the paths are checked before the slow passes over the text.
        config = base.config_for(settings) if base else new_bert_config(settings, 1)
        allows_pairs = base is None or _base_allows_pairs(base, settings)
        corpus, valid = _open_corpora(source)
        stats = corpus_stats(corpus)
        tokenizer = _vocabulary(stats, settings, base)
        max_length = given_or(settings.max_length, min(DEFAULT_LENGTH, config.max_positions))
        train, held, is_seen = _split(tokenised(corpus, stats, tokenizer, max_length), valid, settings)
        has_pairs = allows_pairs and _use_pairs(corpus.name, train, held, settings)
        objectives = {"mlm": settings.mlm is not False, "nsp": has_pairs}
        spec = PretrainingSpec.of(
            replace(config, vocab_size=max(config.vocab_size, tokenizer.size)),
            tokenizer,
            max(max_length, base.trained_length if base else 0),
            base=base,
            base_name=base and base.name,
            short_share=given_or(settings.short_share, 0.0 if base else 0.5),
        )
        return cls(
            source=source,
            task=task(heads=tuple(name for name, is_on in objectives.items() if is_on)),
            spec=spec,
            dataset=CorpusDataset(train, held),
            on_training_rows=is_seen,
            files=sum(isinstance(one, Path) for one in corpus.sources),
            language=detect_language(pl.Series(stats.sample[:: 1 + len(stats.sample) // 5000])),
            characters=sum(count for character, count in stats.characters.items() if tokenizer.words(character)),
            unknown_characters=dict(missing_characters(stats, tokenizer)),
        )

    def facts(self) -> dict[str, Any]:
        train, valid, heads = self.dataset.train, self.dataset.valid, self.task.heads
        totals, segmentation = train.cache.totals, train.cache.segmentation
        return {
            "task": self.task.name,
            "rows": totals.documents,
            "columns": {},
            "files": self.files,
            "documents": totals.documents,
            "sentences": totals.sentences,
            "tokens": totals.tokens,
            "language": self.language,
            "vocabulary": train.cache.tokenizer.size,
            "unknown_rate": sum(self.unknown_characters.values()) / self.characters,
            "unknown_characters": dict(list(self.unknown_characters.items())[:20]),
            "allows_pairs": "nsp" in heads or why_no_pairs(train) is None,
            "split": {"train": len(train), "valid": 0 if valid is train else len(valid)},
            **({"on_training_rows": True} if self.on_training_rows else {}),
            "objectives": {name: name in heads for name in ("mlm", "nsp")},
            "whole_word": segmentation.whole_word,
            "max_length": segmentation.max_length,
            "base": self.spec.base_name,
            "network": self.spec.describe(),
        }

    def preview(self) -> dict[str, Any]:
        facts, mlm = self.facts(), "mlm" in self.task.heads
        return facts | self.spec.rough_schedule(self.dataset.size, facts["max_length"], mlm, self.settings)

    def prepare(self) -> tuple[PretrainingSpec, CorpusDataset]:
        if self.spec.base:
            with self.source.clock.paused():
                self.spec.base.fetch_weights()
        return self.spec, self.dataset

    @classmethod
    def restore(cls, plan: Plan, source: Source) -> CorpusDataset:
        assert isinstance(plan.spec, PretrainingSpec)
        tokenizer, (corpus, other) = plan.spec.preprocessor.tokenizer, _open_corpora(source)

        def cache_of(text: Corpus, part: str) -> TokenCache:
            segmentation = entry(plan.split.get(part, plan.split["train"]), "segmentation", Segmentation)
            return cached_tokens(text, corpus_stats(text), tokenizer, segmentation)

        cache = cache_of(corpus, "train")
        caches = {"train": cache, "valid": cache_of(other, "valid") if other else cache}
        parts = {name: Documents(caches[name], part["starts"], part["ends"]) for name, part in plan.split.items()}
        return CorpusDataset(
            parts["train"], parts.get("valid", Documents.all(caches["valid"]) if other else parts["train"])
        )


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
        raise ConfigError(f"The vocabulary of {base.name} has no [MASK]. Choose another base, or add --set mlm=false.")
    if not settings.add_characters:
        return tokenizer
    if settings.freeze:
        raise ConfigError("--freeze would leave the embeddings of the added characters untrained. Leave one out.")
    added = tokens_to_add(stats, tokenizer)
    characters = [token for token in added if len(token) == 1]
    id = "vocabulary-extended" if added else "vocabulary-not-extended"
    notify(message(id, count=len(characters), least=LEAST_ADDED_COUNT, characters=listing(characters)))
    return tokenizer.extended(added, base.config.vocab_size) if added else tokenizer


def _split(cache: TokenCache, valid: Corpus | None, settings: Settings) -> tuple[Documents, Documents, bool]:
    """Return the training and the validation documents, and whether this run or its base trains on the latter."""
    everything, reference = Documents.all(cache), earlier_reference(settings, of_corpus=True)
    if valid is not None:
        other = tokenised(valid, corpus_stats(valid), cache.tokenizer, cache.segmentation.max_length)
        is_held = ~copies_in(other, everything) | (settings.split == "random")
        if (is_new := new_documents(other, reference)) is not None:
            is_held &= is_new
        if not is_held.any():
            return everything, Documents.all(other), True
        if not is_held.all():
            notify(message("corpus-seen-documents", name=valid.name, count=is_held.sum()))
        return everything, Documents.where(other, is_held), False
    if len(everything) >= FEWEST_TO_SPLIT:
        is_new = new_documents(cache, reference)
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
        raise ConfigError(f"{base.name} has no next-sentence prediction. Train masked LM alone, or give a BERT.")
    notify(message("nsp-not-in-base", name=base.name))
    return False


def _use_pairs(name: str, train: Documents, valid: Documents, settings: Settings) -> bool:
    """Return whether to train next-sentence prediction. Raise if the settings require it but the corpus cannot."""
    if settings.nsp is False:
        return False
    is_required = settings.nsp or settings.mlm is False
    if reason := why_no_pairs(train, 0.0 if settings.nsp and settings.mlm is not False else LEAST_PAIR_SHARE):
        if is_required:
            raise DataError(f"{name} cannot train next-sentence prediction: {reason}. Or train masked LM alone.")
        notify(message("nsp-not-trained", name=name, reason=reason))
        return False
    totals = train.cache.totals
    if (share := 1 - totals.rows_with_joints / totals.rows) >= 0.05:
        id = "nsp-singles-train-nothing" if settings.mlm is False else "nsp-singles-train-mlm"
        notify(message(id, name=name, share=share))
    if not valid.allow_pairs:
        problem = message("nsp-few-held-out")
        if settings.mlm is False:
            raise DataError(f"{problem}, so nothing can be scored. Give other text with --valid.")
        notify(message("nsp-not-scored", problem=problem))
    return True
