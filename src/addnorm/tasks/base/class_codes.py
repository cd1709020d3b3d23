"""Tell a target of many class codes from a target of whole amounts."""

import re

import numpy as np
from numpy.typing import NDArray

from addnorm.core.config import Settings
from addnorm.core.libraries import sparse
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.schema import used_columns
from addnorm.data.text.ngram_features import NgramFeatures, table_features, text_columns

_CODE_NAME = (
    r"(?i:(^|[\W_])(class|category|cat|code|id|type|intent|topic)(_?(no|num))?$)|[a-z](I[Dd]|Code)$"
    r"|[类類][别別型目]$|分[类類]$|[编編代][码碼号號]$"
)
_LABEL_NAME = r"(?i)(^|[\W_])labels?$|标签|標籤"
_AMOUNT_NAME = (
    r"(?i)(^|[\W_])(price|cost|amount|count|qty|quantity|num|age|years?|days|score|sales|total)($|[\W_])"
    r"|[价價额額量数數龄齡费費年资資薪]|分$"
)
_SAMPLE_ROWS, _FEWEST_MATCHES = 2000, 8


def _nearest_rows(sample: Table, inputs: dict[str, str]) -> Rows:
    """Return each row's most similar other row, by the n-grams of the text columns or else by the other columns."""
    from sklearn.neighbors import NearestNeighbors

    if texts := text_columns(inputs):
        features = sparse.csr_matrix(NgramFeatures.fit(sample, texts, as_pair=False).encode(sample))
    elif inputs:
        features = table_features(sample, inputs)
    else:
        return np.random.default_rng(0).permutation(len(sample))
    return NearestNeighbors(n_neighbors=1).fit(features).kneighbors(return_distance=False)[:, 0]


def _order_evidence(ranks: NDArray[np.int64], nearest: Rows) -> tuple[bool, bool]:
    """Return whether similar rows have equal values far more often than adjacent ones, and whether the rest are close.

    Similar rows share a code exactly or not at all, whereas their amounts are merely close.
    """
    gaps, shares = np.abs(ranks - ranks[nearest]), np.bincount(ranks) / len(ranks)
    equal, adjacent = (gaps == 0).mean() / (shares @ shares), (gaps == 1).mean() / (2 * shares[1:] @ shares[:-1])
    by_chance = np.abs(ranks - np.random.default_rng(0).permutation(ranks)).mean()
    are_equal = (gaps == 0).sum() >= _FEWEST_MATCHES and equal > 3 * max(1, adjacent)
    return bool(are_equal), bool(gaps.any() and gaps[gaps > 0].mean() < 0.7 * by_chance)


def class_code_reason(table: Table, target: str, most_classes: int, settings: Settings) -> Message | None:
    """Return the reason to treat a numeric target as class codes, or None if it holds amounts."""
    values = parse_numbers(table, target).values
    rows = np.flatnonzero(~np.isnan(values))
    codes, counts = np.unique(values[rows], return_counts=True)
    are_plain = not (codes % 1).any() and codes[0] >= -1 and not table.strings(target).str.contains(r"[^-\d.]").any()
    if not are_plain or len(codes) > min(most_classes, len(rows) / 2):
        return None
    is_named, is_label = re.search(_CODE_NAME, target), re.search(_LABEL_NAME, target)
    is_numbering = codes[0] <= 1 and codes[-1] < 1.25 * len(codes)
    are_round = np.isin(codes % 10, (0, 5, 9)).mean() > 0.7  # As prices are.
    if not (is_named or is_label) and (re.search(_AMOUNT_NAME, target) or are_round):
        return None
    sample = table.take(np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]))
    with collect(muted=True):
        inputs = used_columns(type_columns(sample, target, settings))
        are_texts = all(kind == "text" and table.raw(x).n_unique() > 2 * len(codes) for x, kind in inputs.items())
        if not (is_named or is_label or is_numbering or are_texts):
            return None  # In a price list too, similar rows have equal values.
        ranks = np.unique(parse_numbers(sample, target).values, return_inverse=True)[1]
        are_equal, are_close = _order_evidence(ranks, _nearest_rows(sample, inputs))
    if are_equal and (is_named or is_label or not are_close):
        return message("reason-codes-unordered", count=len(codes))
    is_ordered = are_close or np.diff(counts).var() < 0.6 * counts.var()  # The histogram of an amount is smooth.
    if (is_named or (is_label and is_numbering)) and not is_ordered:
        return message("reason-codes-by-name", count=len(codes))
    return None
