"""Learning a WordPiece vocabulary from a corpus, or adding the corpus's missing characters to a pretrained one."""

import string
from collections import Counter
from collections.abc import Mapping, Sequence

import tokenizers

from addnorm.core.config import Settings
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.token_batch import as_texts
from addnorm.data.text.tokenizer import SPECIAL_TOKENS, Tokenizer

DEFAULT_SIZE = 30_000
_MIN_PIECE_COUNT = 40  # A rarer piece would have too few examples to learn its embedding from.
LEAST_ADDED_COUNT = 5
_ALWAYS_INCLUDED = string.ascii_letters + string.digits + string.punctuation + "，。！？、；：“”（）"


def _normalised(characters: Mapping[str, int], tokenizer: Tokenizer) -> Counter[str]:
    """Return the character counts after the tokenizer's normalisation, commonest first."""
    counts: Counter[str] = Counter()
    for character, count in characters.items():
        for seen in "".join(tokenizer.words(character)):
            counts[seen] += count
    return Counter(dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))))


def _forms(character: str, tokenizer: Tokenizer) -> list[str]:
    """Return a character's tokens: a letter also has a ## form, while Chinese characters and punctuation do not."""
    is_letter = tokenizer.is_wordpiece and len(tokenizer.words("a" + character)) == 1
    return [character, "##" + character] if is_letter else [character]


def _with_pieces(alphabet: list[str], words: Counter[str], size: int, min_count: int) -> list[str]:
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    # The trainer breaks ties by id, and would number the ## forms in hash order. Naming them first fixes their ids.
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size, min_frequency=min_count, special_tokens=alphabet, show_progress=False
    )
    backend.train_from_iterator((f"{word} " * count for word, count in words.items()), trainer)
    vocab = backend.get_vocab(with_added_tokens=False)
    return sorted(vocab, key=vocab.__getitem__)


def learn_vocabulary(stats: CorpusStats, size: int | None, lowercase: bool) -> Tokenizer:
    """Learn a vocabulary: all characters first, then word pieces. Without a `size`, rare pieces are left out."""

    def tokenizer_of(tokens: list[str]) -> Tokenizer:
        vocab = {token: place for place, token in enumerate(tokens)}
        return Tokenizer.of(vocab, lowercase=lowercase, strip_accents=False)

    tokens, room = list(SPECIAL_TOKENS.values()), size or DEFAULT_SIZE
    bare = tokenizer_of(tokens)
    counts = _normalised(dict.fromkeys(_ALWAYS_INCLUDED, 0) | stats.characters, bare)
    for character in counts:
        if len(tokens) + len(forms := _forms(character, bare)) <= room:
            tokens += forms
    known = set(tokens)
    if lost := [character for character in +counts if character not in known]:
        coverage = 1 - sum(counts[character] for character in lost) / counts.total()
        needed = len(SPECIAL_TOKENS) + sum(len(_forms(character, bare)) for character in +counts)
        notify(message("vocabulary-too-small", size=room, count=len(lost), share=coverage, needed=needed))
    letters = {token[2:] for token in tokens if token.startswith("##")}
    # Characters that are tokens by themselves need no training, and are most of a Chinese corpus.
    blanked = {ord(c): " " for c in stats.characters if not letters.issuperset("".join(bare.words(c)))}
    fragments = Counter(fragment for line in stats.sample for fragment in line.translate(blanked).split())
    words: Counter[str] = Counter()
    for fragment, count in fragments.items():
        for word in bare.words(fragment):
            if 1 < len(word) <= 100 and letters.issuperset(word):  # WordPiece makes a longer word an [UNK].
                words[word] += count
    return tokenizer_of(_with_pieces(tokens, words, room, 2 if size else _MIN_PIECE_COUNT))


def missing_characters(stats: CorpusStats, tokenizer: Tokenizer) -> Counter[str]:
    """Count the corpus's characters that the vocabulary lacks, commonest first."""
    if not tokenizer.is_berts:
        unknown = tokenizer.unknown_pieces(list(stats.characters))
        return Counter(dict(Counter({c: count for c, count in stats.characters.items() if c in unknown}).most_common()))
    vocab = tokenizer.vocab
    return Counter({c: count for c, count in _normalised(stats.characters, tokenizer).items() if c not in vocab})


def tokens_to_add(stats: CorpusStats, tokenizer: Tokenizer) -> list[str]:
    frequent = [c for c, count in missing_characters(stats, tokenizer).items() if count >= LEAST_ADDED_COUNT]
    vocab = tokenizer.vocab
    return [form for character in frequent for form in _forms(character, tokenizer) if form not in vocab]


def learn_tokenizer(texts: Sequence[str], *, vocab_size: int | None = None, lowercase: bool = True) -> Tokenizer:
    """Learn BERT's kind of tokenizer, WordPiece, from some texts, as `pretrain` does from its corpus."""
    return learn_vocabulary(CorpusStats.of(as_texts(texts)), Settings(vocab_size=vocab_size).vocab_size, lowercase)
