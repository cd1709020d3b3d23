"""Where a text's tokens lie among its characters, for any kind of tokenizer."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LETTER = r"[^\W_\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"  # As in BERT, each Chinese character is a word.
_INSIDE_WORD = re.compile(rf"(?:{LETTER}|[\u0300-\u036f]){{2}}")
# One Chinese character, punctuation mark or emoji, with the space before it. SentencePiece writes a space as U+2581.
_SYMBOL = r"[ \x{2581}]?(?!\x{2581})[\p{Han}\p{P}\p{S}]"


class Located(NamedTuple):
    ids: list[int]
    offsets: NDArray[np.int32]  # Each token's start and exclusive end, in characters of the original text.
    begins_word: NDArray[np.bool_]  # False on a token such as ##ing.
    begins_character: NDArray[np.bool_]  # False on the later bytes of a character, and on whitespace.


def _without_whitespace(text: str, offsets: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Trim each token's range. A token of whitespace alone takes the range of the token before it, or else after it."""
    trimmed: list[tuple[int, int] | None] = []
    for start, end in offsets:
        inside = text[start:end]
        start += len(inside) - len(inside.lstrip())
        trimmed.append((start, start + len(inside.strip())) if inside.strip() else None)
    latest = next(filter(None, trimmed), (0, 0))
    return [(latest := one or latest) for one in trimmed]


def locate(
    text: str, ids: list[int], offsets: Sequence[tuple[int, int]], begins_word: NDArray[np.bool_] | None
) -> Located:
    """Locate a text's tokens. WordPiece marks where words begin; for other tokenizers, the characters decide."""
    if begins_word is not None:
        return Located(ids, np.array(offsets, np.int32).reshape(-1, 2), begins_word, np.ones(len(ids), np.bool_))
    places = np.array(_without_whitespace(text, offsets), np.int32).reshape(-1, 2)
    is_new = places[:, 0] >= np.append(0, places[:, 1])[:-1]
    is_new &= places[:, 0] < places[:, 1]
    is_inside = [start > 0 and bool(_INSIDE_WORD.match(text, start - 1)) for start in places[:, 0].tolist()]
    return Located(ids, places, is_new & ~np.array(is_inside, np.bool_), is_new)


def isolating_symbols(pre_tokenizer: dict[str, Any] | None) -> dict[str, Any]:
    """Return a tokenizer.json's pre-tokenizer with one more step, which splits off each `_SYMBOL`."""
    steps = list(pre_tokenizer.get("pretokenizers", [pre_tokenizer])) if pre_tokenizer else []
    # The byte-level step rewrites the characters, so the split comes before it.
    place = next((place for place, step in enumerate(steps) if step["type"] == "ByteLevel"), len(steps))
    steps.insert(place, {"type": "Split", "pattern": {"Regex": _SYMBOL}, "behavior": "Isolated", "invert": False})
    return {"type": "Sequence", "pretokenizers": steps}
