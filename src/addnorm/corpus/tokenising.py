"""The two passes over a corpus that precede training: counting its characters, and tokenising it into the cache."""

from addnorm.corpus.documents import FEWEST_TO_SPLIT, Documents
from addnorm.corpus.reader import Corpus
from addnorm.corpus.token_cache import TokenCache, cached_tokens
from addnorm.corpus.token_files import Segmentation
from addnorm.errors import DataError, listing, plural
from addnorm.notices import notify
from addnorm.progress import counting
from addnorm.text.stats import CorpusStats
from addnorm.text.tokenizer import Tokenizer
from addnorm.text.vocabulary import missing_characters

DEFAULT_LENGTH = 128
LEAST_PAIR_SHARE = 0.1
_FEWEST_DOCUMENTS = 5  # With fewer, a corpus is cut into a hundred sections.


def corpus_stats(corpus: Corpus) -> CorpusStats:
    with counting("reading", None, "characters") as tick:
        stats = CorpusStats.of(corpus.lines(), tick)
    if not stats.lines:
        raise DataError(f"{corpus.name} holds no text. Give files with some.")
    return stats


def tokenised(corpus: Corpus, stats: CorpusStats, tokenizer: Tokenizer, max_length: int) -> TokenCache:
    """The corpus in the cache, with a notice for all that was cut or is unknown."""
    sample = [line[:1000] for line in stats.sample[:: 1 + len(stats.sample) // 200]]
    per_character = sum(map(len, tokenizer.pieces(sample))) / sum(map(len, sample))
    expected = int(stats.length * per_character)
    is_few = stats.documents < _FEWEST_DOCUMENTS
    section = max(max_length, expected // 100) if is_few else max(10_000, expected // 20)
    segmentation = Segmentation(max_length=max_length, section=section, whole_word=bool(corpus.settings.whole_word))
    cache = cached_tokens(corpus, stats, tokenizer, segmentation)

    totals = cache.totals
    if not totals.tokens:
        raise DataError(f"{corpus.name} holds only spaces and invisible characters. Give files with some text.")
    if (share := totals.unknown / totals.tokens) >= 0.001:
        found = f"{corpus.name}: {share:.1%} of the tokens are not in the vocabulary"
        if missing := missing_characters(stats, tokenizer):
            found += f", most often {listing(list(missing)[:8])}"
        cure = "With --base, pretrain --set add_characters=true adds the frequent characters."
        if share > 0.5:
            raise DataError(f"{found}. Check --encoding, or choose a model for this language. {cure}")
        notify(f"{found}. They are read as [UNK] and never predicted. {cure}")
    if totals.section_cuts:
        layout = " A blank line ends a document; with --set documents=line, each line is one." if is_few else ""
        notify(
            f"{corpus.name} has {plural(stats.documents, 'document')}. Long ones were cut into sections of about "
            f"{section:,} tokens, which count as documents: {totals.documents:,} in all.{layout}"
        )
    if totals.empty_documents:
        notify(f"{corpus.name}: left out {plural(totals.empty_documents, 'document')} with no visible text.")
    if totals.long_sentences:
        notify(
            f"{corpus.name}: {plural(totals.long_sentences, 'sentence')} ran past "
            f"{segmentation.longest_sentence} tokens. All of the text is used, in parts."
        )
    return cache


def why_no_pairs(documents: Documents, least_share: float = LEAST_PAIR_SHARE) -> str | None:
    totals = documents.cache.totals
    if documents.allow_pairs and totals.rows_with_joints >= least_share * totals.rows:
        return None
    if totals.documents < FEWEST_TO_SPLIT and (totals.joints or totals.documents == 1):
        return "wrong next sentences need a second document. Add text, with a blank line between documents"
    return (
        f"{'nearly ' if totals.joints else ''}every document is a single sentence. If the lines belong together, as "
        "in a file with a blank line after each, add --set documents=file"
    )
