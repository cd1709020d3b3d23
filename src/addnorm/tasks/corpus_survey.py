"""All that can be decided about pre-training without torch. `inspect` shows it; `pretrain` acts on it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from addnorm.config import LABELLED, TRANSLATING, Settings, given_or
from addnorm.corpus.documents import FEWEST_TO_SPLIT, Documents, count_repeated, hold_out
from addnorm.corpus.reader import Corpus
from addnorm.corpus.token_cache import TokenCache, cached_tokens
from addnorm.corpus.token_files import Segmentation
from addnorm.errors import ConfigError, DataError, listing, plural
from addnorm.io.read import Data
from addnorm.io.table import Rows
from addnorm.notices import notify
from addnorm.shapes import BertConfig
from addnorm.store.bases import Base
from addnorm.tasks import table_inputs
from addnorm.tasks.new_bert import describe_shape, new_shape
from addnorm.text.language import detect_language
from addnorm.text.stats import CorpusStats
from addnorm.text.tokenizer import Tokenizer
from addnorm.text.vocabulary import LEAST_ADDED_COUNT, learn_vocabulary, missing_characters, tokens_to_add

DEFAULT_LENGTH = 128
_FEWEST_DOCUMENTS = 5  # With fewer, a corpus is cut into a hundred sections.
_LEAST_PAIR_SHARE = 0.1
_IDLE = ("target", "task", "ignore", "types", "truncate", "head_lr", "pretrained", "output_activation", "day_first")

# Takes what is being done, how much there is and of what, and yields a function to call with the number done.
Counting = Callable[[str, int | None, str], AbstractContextManager[Callable[[int], None]]]


def silently(doing: str, total: int | None, unit: str) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


def corpus_stats(corpus: Corpus, counting: Counting) -> CorpusStats:
    with counting("reading", None, "characters") as tick:
        stats = CorpusStats.of(corpus.lines(), tick)
    if not stats.lines:
        raise DataError(f"{corpus.name} holds no text. Give files with some.")
    return stats


def tokenised(
    corpus: Corpus, stats: CorpusStats, tokenizer: Tokenizer, max_length: int, counting: Counting
) -> TokenCache:
    """The corpus in the cache, with a notice for all that was cut or is unknown."""
    sample = [line[:1000] for line in stats.sample[:: 1 + len(stats.sample) // 200]]
    per_character = sum(map(len, tokenizer.pieces(sample))) / sum(map(len, sample))
    expected = int(stats.length * per_character)
    is_few = stats.documents < _FEWEST_DOCUMENTS
    section = max(max_length, expected // 100) if is_few else max(10_000, expected // 20)
    cutting = Segmentation(max_length=max_length, section=section, whole_word=bool(corpus.settings.whole_word))
    with counting("tokenising", stats.length, "characters") as tick:
        cache = cached_tokens(corpus, stats, tokenizer, cutting, tick)

    tally = cache.tally
    if not tally.tokens:
        raise DataError(f"{corpus.name} holds only spaces and invisible characters. Give files with some text.")
    if (share := tally.unknown / tally.tokens) >= 0.001:
        found = f"{corpus.name}: {share:.1%} of the tokens are not in the vocabulary"
        if missing := missing_characters(stats, tokenizer):
            found += f", most often {listing(list(missing)[:8])}"
        cure = "With --base, pretrain --set add_characters=true adds the frequent characters."
        if share > 0.5:
            raise DataError(f"{found}. Check --encoding, or choose a model for this language. {cure}")
        notify(f"{found}. They are read as [UNK] and never predicted. {cure}")
    if tally.section_cuts:
        layout = " A blank line ends a document; with --set documents=line, each line is one." if is_few else ""
        notify(
            f"{corpus.name} has {plural(stats.documents, 'document')}. Long ones were cut into sections of about "
            f"{section:,} tokens, which count as documents: {tally.documents:,} in all.{layout}"
        )
    if tally.empty_documents:
        notify(f"{corpus.name}: left out {plural(tally.empty_documents, 'document')} with no visible text.")
    if tally.long_sentences:
        notify(
            f"{corpus.name}: {plural(tally.long_sentences, 'sentence')} ran past {cutting.longest_sentence} tokens. "
            "All of the text is used, in parts."
        )
    return cache


def why_no_pairs(documents: Documents, least_share: float = _LEAST_PAIR_SHARE) -> str | None:
    tally = documents.cache.tally
    if documents.allow_pairs and tally.rows_with_joints >= least_share * tally.rows:
        return None
    if tally.documents < FEWEST_TO_SPLIT and (tally.joints or tally.documents == 1):
        return "wrong next sentences need a second document. Add text, with a blank line between documents"
    return (
        f"{'nearly ' if tally.joints else ''}every document is a single sentence. If the lines belong together, as "
        "in a file with a blank line after each, add --set documents=file"
    )


@dataclass(frozen=True)
class CorpusSurvey:
    corpus: Corpus
    language: str
    unknown_characters: dict[str, int]
    characters: int
    train: Documents
    valid: Documents  # The training documents again, if there are too few to hold any out.
    base: Base | None
    config: BertConfig  # With the dropout that fine-tuning will use.
    mlm: bool
    nsp: bool

    @property
    def cache(self) -> TokenCache:
        return self.train.cache

    @cached_property
    def training_counts(self) -> Rows:
        """How often each token occurs in the training documents."""
        is_held_out = self.valid is not self.train and self.valid.cache is self.cache
        return self.cache.mapped("counts") - (self.valid.token_counts() if is_held_out else 0)

    def to_json(self) -> dict[str, Any]:
        tally, config, is_held = self.cache.tally, self.config, self.valid is not self.train
        return {
            "task": "pretrain",
            "rows": tally.documents,
            "columns": {},
            "files": sum(isinstance(source, Path) for source in self.corpus.sources),
            "documents": tally.documents,
            "sentences": tally.sentences,
            "tokens": tally.tokens,
            "language": self.language,
            "vocabulary": self.cache.tokenizer.size,
            "unknown_rate": sum(self.unknown_characters.values()) / self.characters,
            "unknown_characters": dict(list(self.unknown_characters.items())[:20]),
            "allows_pairs": self.nsp or why_no_pairs(self.train) is None,
            "split": {"train": len(self.train), "valid": len(self.valid) if is_held else 0},
            "objectives": {"mlm": self.mlm, "nsp": self.nsp},
            "whole_word": self.cache.cutting.whole_word,
            "max_length": self.cache.cutting.max_length,
            "base": self.base and self.base.name,
            "network": f"BERT from {self.base.name if self.base else 'scratch'}: {describe_shape(config)}",
        }


def _vocabulary(stats: CorpusStats, settings: Settings, base: Base | None) -> Tokenizer:
    if base is None:
        return learn_vocabulary(stats, settings.vocab_size, given_or(settings.lowercase, True))
    tokenizer = base.tokenizer.keeping_letters(base.name)
    if tokenizer.mask_id is None and settings.mlm is not False:
        raise ConfigError(f"The vocabulary of {base.name} has no [MASK]. Choose another base, or add --set mlm=false.")
    if not settings.add_characters:
        return tokenizer
    if settings.freeze:
        raise ConfigError("--freeze would leave the embeddings of the added characters untrained. Leave one out.")
    added = tokens_to_add(stats, tokenizer)
    characters = [token for token in added if len(token) == 1]
    notify(
        f"Added {plural(len(characters), 'missing character')} seen at least {LEAST_ADDED_COUNT} times"
        + (f": {listing(characters)}." if added else ".")
    )
    return tokenizer.extended(added, base.config.vocab_size) if added else tokenizer


def _split(
    cache: TokenCache, valid: Corpus | None, settings: Settings, counting: Counting
) -> tuple[Documents, Documents]:
    train = Documents.all(cache)
    if valid is not None:
        stats = corpus_stats(valid, counting)
        held = Documents.all(tokenised(valid, stats, cache.tokenizer, cache.cutting.max_length, counting))
    elif len(train) < FEWEST_TO_SPLIT:
        notify("There is too little text to hold any out. The scores are for the training text, and prove nothing.")
        return train, train
    else:
        train, held = hold_out(cache, settings.valid_share, settings.seed)
    if repeated := count_repeated(held, train):
        notify(f"{repeated:,} of the {len(held):,} held-out documents are also trained on, so the scores run high.")
    return train, held


def _use_pairs(name: str, train: Documents, valid: Documents, settings: Settings) -> bool:
    if settings.nsp is False:
        return False
    insists = settings.nsp or settings.mlm is False
    if reason := why_no_pairs(train, 0.0 if settings.nsp and settings.mlm is not False else _LEAST_PAIR_SHARE):
        if insists:
            raise DataError(f"{name} cannot train next-sentence prediction: {reason}. Or train masked LM alone.")
        notify(f"{name} trains masked LM alone, without next-sentence prediction: {reason}.")
        return False
    tally = train.cache.tally
    if (share := 1 - tally.rows_with_joints / tally.rows) >= 0.05:
        fate = "nothing" if settings.mlm is False else "masked LM alone"
        notify(f"{name}: {share:.0%} of the examples are documents of one sentence, which train {fate}.")
    if not valid.allow_pairs:
        problem = "The held-out text has fewer than two documents with a second sentence"
        if settings.mlm is False:
            raise DataError(f"{problem}, so nothing can be scored. Give other text with --valid.")
        notify(f"{problem}, so next-sentence prediction is not scored.")
    return True


def survey_corpus(
    data: Data, settings: Settings, base: Base | None, valid: Data = None, counting: Counting = silently
) -> CorpusSurvey:
    idle = [
        *_IDLE,
        *LABELLED,
        *TRANSLATING,
        *("quality", "source", "target_file"),
        *table_inputs.SETTINGS,
        *(() if base else ("add_characters",)),
    ]
    if given := [name for name in settings.among(idle) if base or name != "activation"]:
        notify(f"{listing(given)} has no effect on this pre-training run.")
    # Shapes and paths are checked before the slow passes over the text.
    config = base.shaped(settings, pairs=settings.nsp is not False) if base else new_shape(settings, 1)
    corpus = Corpus.open(data, settings)
    if valid is not None:
        corpus = corpus.without(valid := Corpus.open(valid, settings))
    stats = corpus_stats(corpus, counting)
    tokenizer = _vocabulary(stats, settings, base)
    config = replace(config, vocab_size=max(config.vocab_size, tokenizer.size))
    max_length = given_or(settings.max_length, min(DEFAULT_LENGTH, config.max_positions))
    train, held = _split(tokenised(corpus, stats, tokenizer, max_length, counting), valid, settings, counting)
    return CorpusSurvey(
        corpus=corpus,
        language=detect_language(pl.Series(stats.sample[:: 1 + len(stats.sample) // 5000])),
        unknown_characters=dict(missing_characters(stats, tokenizer)),
        characters=sum(count for character, count in stats.characters.items() if tokenizer.words(character)),
        train=train,
        valid=held,
        base=base,
        config=config,
        mlm=settings.mlm is not False,
        nsp=_use_pairs(corpus.name, train, held, settings),
    )
