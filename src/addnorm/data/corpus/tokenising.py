"""The two passes over a corpus that precede training: counting its characters, and tokenising it into the cache."""

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, joined, message
from addnorm.core.notices import notify
from addnorm.core.progress import progress_bar
from addnorm.data.corpus.documents import FEWEST_TO_SPLIT, Documents
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.token_cache import TokenCache, cached_tokens
from addnorm.data.corpus.token_files import Segmentation
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.vocabulary import missing_characters

DEFAULT_LENGTH = 128
LEAST_PAIR_SHARE = 0.1
_FEWEST_DOCUMENTS = 5  # A corpus with fewer documents is split into about a hundred sections.


def corpus_stats(corpus: Corpus) -> CorpusStats:
    with progress_bar("reading", None, "characters") as tick:
        stats = CorpusStats.of(corpus.lines(), tick)
    if not stats.lines:
        raise DataError(message("corpus-no-text", name=corpus.name))
    return stats


def tokenised(corpus: Corpus, stats: CorpusStats, tokenizer: Tokenizer, max_length: int) -> TokenCache:
    """Tokenise the corpus into the cache, and report unknown tokens and any text that was split or dropped."""
    sample = [line[:1000] for line in stats.sample[:: 1 + len(stats.sample) // 200]]
    per_character = sum(map(len, tokenizer.pieces(sample))) / sum(map(len, sample))
    expected = int(stats.length * per_character)
    is_few = stats.documents < _FEWEST_DOCUMENTS
    section = max(max_length, expected // 100) if is_few else max(10_000, expected // 20)
    segmentation = Segmentation(max_length=max_length, section=section, whole_word=bool(corpus.settings.whole_word))
    cache = cached_tokens(corpus, stats, tokenizer, segmentation)

    totals = cache.totals
    if not totals.tokens:
        raise DataError(message("corpus-only-spaces", name=corpus.name))
    if (share := totals.unknown / totals.tokens) >= 0.001:
        found = message("corpus-unknown-share", name=corpus.name, share=share)
        if missing := missing_characters(stats, tokenizer):
            found = message("most-often", finding=found, characters=listing(list(missing)[:8]))
        advice = message("try-adding-characters")
        if share > 0.5:
            raise DataError(message("corpus-mostly-unknown", finding=found, advice=advice))
        notify(message("corpus-unknown-tokens", finding=found, advice=advice))
    if totals.section_cuts:
        before, after = stats.documents, totals.documents
        cut = message("corpus-sections", name=corpus.name, count=before, length=section, total=after)
        notify(joined("join-sentences", [cut, message("try-document-per-line")]) if is_few else cut)
    if totals.empty_documents:
        notify(message("corpus-empty-documents", name=corpus.name, count=totals.empty_documents))
    if totals.long_sentences:
        limit = segmentation.longest_sentence
        notify(message("corpus-long-sentences", name=corpus.name, count=totals.long_sentences, limit=limit))
    return cache


def why_no_pairs(documents: Documents, least_share: float = LEAST_PAIR_SHARE) -> Message | None:
    """Return why these documents do not suit next-sentence prediction, or None if they do."""
    totals = documents.cache.totals
    if documents.allow_pairs and totals.rows_with_joints >= least_share * totals.rows:
        return None
    if totals.documents < FEWEST_TO_SPLIT and (totals.joints or totals.documents == 1):
        return message("nsp-one-document")
    return message("nsp-mostly-single-sentences" if totals.joints else "nsp-single-sentences")
