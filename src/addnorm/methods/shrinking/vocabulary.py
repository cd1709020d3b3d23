"""Trimming an encoder's vocabulary. The tokenizer stays as it is, and a dropped token shares a kept one's embedding."""

# V tokens, K kept tokens, D width

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from addnorm.data.io.table import Rows
from addnorm.data.text.ngrams import MULTIPLIER, Tfidf
from addnorm.data.text.tokenizer import Tokenizer

_CHUNK_TOKENS = 2048


def reachable_tokens(tokenizer: Tokenizer) -> Rows:
    """Return the tokens that some text gives. A third of Chinese BERT's, such as ##好, can never occur."""
    if not tokenizer.is_berts:
        return np.array(sorted(tokenizer.vocab.values()))

    def is_reachable(token: str) -> bool:
        word = "a" + token[2:] if token.startswith("##") else token
        return tokenizer.words(word) == [word]

    found = [place for token, place in tokenizer.vocab.items() if is_reachable(token)]
    return np.union1d(found, [*tokenizer.added_ids, *_roles(tokenizer)]).astype(np.int64)


def _roles(tokenizer: Tokenizer) -> list[int]:
    found = (tokenizer.cls_id, tokenizer.sep_id, tokenizer.unk_id, tokenizer.mask_id, *tokenizer.template.between)
    return [place for place in found if place is not None]


def ranked_tokens(
    tokenizer: Tokenizer, prompt: Sequence[int], texts: Sequence[str], ngrams: Tfidf | None
) -> tuple[Rows, int]:
    """Return the reachable tokens, the likeliest first, and how many of them are likely in texts such as these.

    A token is likely if it is in these texts, or is a character of the training texts that gave `ngrams`.
    """
    tokens, used = reachable_tokens(tokenizer), [place for ids in tokenizer.pieces(texts) for place in ids]
    counts = np.bincount(np.array(used, np.int64), minlength=tokenizer.size)
    counts[[*_roles(tokenizer), *prompt]] = len(used) + 1
    spellings = [tokenizer.spelling(place).removeprefix("##").lower() for place in tokens.tolist()]
    known = set("".join(texts).lower())
    if ngrams and not ngrams.by_word:
        points = np.array([ord(one) for one in set("".join(spellings))], np.uint64)
        known |= set(map(chr, points[np.isin(points * MULTIPLIER, ngrams.hashes)].tolist()))
    is_likely = (counts[tokens] > 0) | np.array([spelling in known for spelling in spellings])
    return tokens[np.lexsort((~is_likely, -counts[tokens]))], int(is_likely.sum())  # Lower ids tend to be commoner.


def trimmed(table_VD: Tensor, ranked: Rows, count: int) -> Tensor:
    """Return embeddings with `count` different rows. Each other token of `ranked` gets the nearest of those."""
    kept_K, dropped = torch.from_numpy(ranked[:count]), torch.from_numpy(ranked[count:])
    sources_V, units_KD = torch.full((len(table_VD),), int(ranked[0])), F.normalize(table_VD[kept_K])
    sources_V[kept_K] = kept_K
    for some in dropped.split(_CHUNK_TOKENS):
        sources_V[some] = kept_K[(table_VD[some] @ units_KD.T).argmax(dim=1)]
    return table_VD[sources_V]
