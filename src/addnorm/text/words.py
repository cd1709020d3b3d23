"""Finding the tokens that begin a word, for whole-word masking."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from addnorm.errors import ConfigError
from addnorm.text.tokenizer import Tokenizer

WordPieces = Callable[[Sequence[str]], list[tuple[list[int], list[bool]]]]


def word_pieces(tokenizer: Tokenizer) -> WordPieces:
    """Return a function that gives each text's ids (no [CLS] or [SEP]) and whether each token begins a word."""
    try:
        from rjieba import cut
    except ImportError as error:
        raise ConfigError(
            f"Whole-word masking needs the word segmenter rjieba, which does not load ({error}). "
            "Run pip install rjieba, or leave out whole_word."
        ) from None
    continues_word = tokenizer.continues_word.tolist()

    def begins(text: str, ids: list[int], offsets: list[tuple[int, int]]) -> list[bool]:
        starts = {0, *accumulate(map(len, cut(text)))}
        return [
            not place or (not continues_word[token] and start in starts)
            for place, (token, (start, _)) in enumerate(zip(ids, offsets, strict=True))
        ]

    def pieces(texts: Sequence[str]) -> list[tuple[list[int], list[bool]]]:
        located = zip(texts, tokenizer.pieces_with_offsets(texts), strict=True)
        return [(ids, begins(text, ids, offsets)) for text, (ids, offsets) in located]

    return pieces
