"""BIO tags such as B-PER: parse them, group them into entities, and decode the best valid sequence."""

# T tokens, L tags

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

OUTSIDE = "O"
Tag = tuple[str, str]  # The prefix (B, I, E, S or O) and the entity type.
Chunk = tuple[int, int, str]  # An entity's start token, end token (exclusive) and type.

_TAG = re.compile(r"([BIESMLU])(?:[-_](\S.*))?", re.IGNORECASE)
_PREFIX_ALIASES = {"M": "I", "L": "E", "U": "S"}  # BMES and BILOU prefixes, mapped to BIOES.


def parse_tag(text: str) -> Tag | None:
    if text.upper() == OUTSIDE:
        return OUTSIDE, ""
    if match := _TAG.fullmatch(text):
        prefix = match[1].upper()
        return _PREFIX_ALIASES.get(prefix, prefix), match[2] or "ENTITY"
    return None


def chunks(tags: Sequence[Tag]) -> list[Chunk]:
    """Group tags into entities. An I or E that continues no entity of its own type begins one, as in conlleval."""
    found: list[Chunk] = []
    is_open = False
    for token, (prefix, kind) in enumerate(tags):
        if prefix in "IE" and is_open and found[-1][2] == kind:
            found[-1] = (found[-1][0], token + 1, kind)
        elif prefix != OUTSIDE:
            found.append((token, token + 1, kind))
        is_open = prefix in "BI"
    return found


def bio_tags(kinds: Sequence[str]) -> list[str]:
    """Return O, then B and I of each type: type k has B at index 2k + 1 and I at 2k + 2."""
    return [OUTSIDE, *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI")]


def best_valid_path(scores_TL: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the highest-scoring `bio_tags` indices in which each I follows a B or I of its type (Viterbi)."""
    path_T = scores_TL.argmax(axis=1)
    before_T = np.append(0, path_T[:-1])
    if ((path_T % 2 == 1) | (path_T == 0) | (before_T == path_T) | (before_T == path_T - 1)).all():
        return path_T
    insides = np.arange(2, scores_TL.shape[1], 2)
    totals_L, came_from_TL = scores_TL[0].copy(), np.zeros(scores_TL.shape, np.int32)
    totals_L[insides] = -np.inf
    for scores_L, came_from_L in zip(scores_TL[1:], came_from_TL[1:], strict=True):
        came_from_L[:] = totals_L.argmax()
        came_from_L[insides] = insides - (totals_L[insides - 1] >= totals_L[insides])
        totals_L = totals_L[came_from_L] + scores_L
    path_T[-1] = totals_L.argmax()
    for token in range(len(path_T) - 1, 0, -1):
        path_T[token - 1] = came_from_TL[token, path_T[token]]
    return path_T
