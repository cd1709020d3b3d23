"""Finding the tokens that begin a word, for whole-word masking."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from addnorm.errors import ConfigError
from addnorm.text.offsets import Located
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

    def begins(text: str, tokens: Located) -> list[bool]:
        starts = {0, *accumulate(map(len, cut(text)))}
        pairs = zip(tokens.begins_word.tolist(), tokens.offsets[:, 0].tolist(), strict=True)
        return [not place or (is_first and start in starts) for place, (is_first, start) in enumerate(pairs)]

    def pieces(texts: Sequence[str]) -> list[tuple[list[int], list[bool]]]:
        return [(one.ids, begins(text, one)) for text, one in zip(texts, tokenizer.located(texts), strict=True)]

    return pieces
