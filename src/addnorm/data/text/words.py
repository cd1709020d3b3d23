"""Finding the words of a text, in Chinese too: for whole-word masking, and for explanations."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.data.text.offsets import LETTER
from addnorm.data.text.tokenizer import Tokenizer

_INSIDE_WORD = re.compile(rf"{LETTER}['’]?{LETTER}|(?<={LETTER})['’]{LETTER}")


def word_pieces(tokenizer: Tokenizer, texts: Sequence[str]) -> Iterator[tuple[list[int], list[bool]]]:
    """Yield each text's ids (no [CLS] or [SEP]), and whether each token begins a word."""
    try:
        from rjieba import cut
    except ImportError as error:
        raise ConfigError(message("corpus-needs-segmenter", reason=error)) from None
    for text, tokens in zip(texts, tokenizer.located(texts), strict=True):
        starts = {0, *accumulate(map(len, cut(text)))}
        pairs = enumerate(zip(tokens.begins_word.tolist(), tokens.offsets[:, 0].tolist(), strict=True))
        yield tokens.ids, [not place or (is_first and start in starts) for place, (is_first, start) in pairs]


def word_spans(text: str, most: int) -> list[tuple[int, int]]:
    """Return each word's start and exclusive end. In a text of over `most` words, neighbours are joined."""
    from rjieba import cut

    spans: list[tuple[int, int]] = []
    for start, end in pairwise([0, *accumulate(map(len, cut(text)))]):
        if spans and spans[-1][1] == start and _INSIDE_WORD.match(text, start - 1):  # jieba cuts naïve and don't.
            spans[-1] = spans[-1][0], end
        elif text[start:end].strip():
            spans.append((start, end))
    size = -(-len(spans) // most) or 1
    return [(spans[place][0], spans[place : place + size][-1][1]) for place in range(0, len(spans), size)]
