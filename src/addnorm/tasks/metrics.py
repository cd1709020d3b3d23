"""Metrics from predictions and true values. A metric that is undefined for the given rows is left out.

A bootstrap scores hundreds of samples, and scikit-learn's checks of its arguments would take most of that time.
"""

import re
import string
import unicodedata
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.libraries import stats

Metrics = dict[str, float]
Counts = NDArray[np.int64]  # The last axis counts true positives, predicted items and true items.

ERRORS = ("rmse", "mae", "mase", "wape", "log_loss", "cost")  # Lower is better for these, and higher for the others.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


def _class_counts(predicted: NDArray[np.int64], truth: NDArray[np.int64], classes: int) -> Counts:
    """Return each class's counts, and last those of the unknown class -1."""
    each = truth[predicted == truth], predicted, truth
    return np.stack([np.bincount(codes % (classes + 1), minlength=classes + 1) for codes in each], axis=1)


def _curve(scores: Floats, is_positive: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the true and the false positives at each distinct score as the threshold, the highest first."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    hits = np.cumsum(is_positive[order], dtype=np.int64)[ends]
    return hits, ends + 1 - hits


def classification_metrics(
    probabilities: Floats, truth: NDArray[np.int64], predicted: NDArray[np.int64], positive: int
) -> Metrics:
    """Score classes and their probabilities. A true class of -1 (unknown) counts as wrong, or else is skipped."""
    known = truth >= 0
    scores = {
        "accuracy": float((predicted == truth).mean()),
        "macro_f1": set_metrics(_class_counts(predicted, truth, probabilities.shape[1]))["macro_f1"],
    }
    if probabilities.shape[1] == 2 and len(np.unique(truth[known])) == 2:
        hits, misses = _curve(probabilities[known, 1], truth[known] == 1)
        scores["roc_auc"] = float(np.trapezoid(np.append(0, hits), np.append(0, misses)) / hits[-1] / misses[-1])
        hits, misses = _curve(probabilities[known, positive], truth[known] == positive)
        scores["pr_auc"] = float(np.diff(hits, prepend=0) @ (hits / (hits + misses)) / hits[-1])
    scores["log_loss"] = float(-np.log(probabilities[known, truth[known]].clip(1e-15)).mean())
    return scores


def deciles(scores: Floats, is_positive: NDArray[np.bool_]) -> list[Metrics]:
    """Return each tenth of the rows, the highest scores first: its precision and lift, and the recall down to it."""
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))  # Ties must not keep the file's order.
    parts, rate = np.array_split(is_positive[order], 10), float(is_positive.mean())
    found = np.cumsum([part.sum() for part in parts]) / is_positive.sum()
    return [
        {"rows": len(part), "precision": float(part.mean()), "lift": float(part.mean()) / rate, "recall": float(recall)}
        for part, recall in zip(parts, found, strict=True)
    ]


def per_class_metrics(predicted: NDArray[np.int64], truth: NDArray[np.int64], classes: int) -> list[Metrics]:
    return per_kind_metrics(_class_counts(predicted, truth, classes)[:classes], "rows")


def regression_metrics(predicted: Floats, truth: Floats) -> Metrics:
    errors = np.subtract(predicted, truth, dtype=float)
    scores = {"rmse": float(np.sqrt(np.square(errors).mean())), "mae": float(np.abs(errors).mean())}
    if np.ptp(truth) > 0:
        scores["r2"] = float(1 - np.square(errors).mean() / truth.var(dtype=float))
        if np.ptp(predicted) > 0:
            scores["spearman"] = float(np.corrcoef(stats.rankdata([truth, predicted], axis=1))[0, 1])
    return scores


def f1_of(counts: Counts) -> Floats:
    return 2 * counts[..., 0] / (counts[..., 1] + counts[..., 2]).clip(1)


def set_metrics(counts: Counts) -> Metrics:
    """Return micro-averaged metrics from counts per label or entity type, and macro F1 over those with any count."""
    (hits, predicted, true), present = counts.sum(axis=0).tolist(), counts[counts.any(axis=1)]
    return {
        "precision": hits / max(1, predicted),
        "recall": hits / max(1, true),
        "f1": float(f1_of(counts.sum(axis=0))),
        "macro_f1": float(f1_of(present).mean()) if len(present) else 0.0,
    }


def per_kind_metrics(counts: Counts, unit: str) -> list[Metrics]:
    return [
        {name: value for name, value in set_metrics(one[None]).items() if name != "macro_f1"} | {unit: int(one[2])}
        for one in counts
    ]


def f1_row_errors(counts: Counts) -> Floats:
    """Return one error per row, whose mean is 1 - F1, by linearising F1 in the rows' counts (the delta method)."""
    f1, sizes = f1_of(counts.sum(axis=0)), counts[:, 1] + counts[:, 2]
    return 1 - f1 - (2 * counts[:, 0] - f1 * sizes) / (sizes.mean() or 1)


def answer_tokens(text: str) -> list[str]:
    """Tokenize as SQuAD does, without case, punctuation and articles, but split Chinese and Japanese by character."""
    plain = unicodedata.normalize("NFKC", text).lower()
    plain = "".join(c for c in plain if c not in string.punctuation and not unicodedata.category(c).startswith("P"))
    return re.findall(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+", re.sub(r"\b(a|an|the)\b", " ", plain))


def answer_scores(predicted: str, accepted: list[str]) -> tuple[float, float]:
    """Return the best exact match and F1 over the accepted answers. If there are none, only an empty one is right."""
    ours, theirs = answer_tokens(predicted), [tokens for text in accepted if (tokens := answer_tokens(text))]
    if not theirs:
        return float(not ours), float(not ours)
    shares = [2 * (Counter(ours) & Counter(tokens)).total() / (len(ours) + len(tokens)) for tokens in theirs]
    return float(ours in theirs), max(shares)
