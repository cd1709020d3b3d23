"""Metrics from predictions and true values. A metric that is undefined for the given rows is left out."""

import re
import string
import unicodedata
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.libraries import sklearn_metrics, stats

Metrics = dict[str, float]
Counts = NDArray[np.int64]  # The last axis counts true positives, predicted items and true items.

ERRORS = ("rmse", "mae", "log_loss", "cost")  # Lower is better for these metrics, and higher for the others.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


def classification_metrics(
    probabilities: Floats, truth: NDArray[np.int64], predicted: NDArray[np.int64], positive: int
) -> Metrics:
    """Score classes and their probabilities. A true class of -1 (unknown) counts as wrong, or else is skipped."""
    known = truth >= 0
    scores = {
        "accuracy": float((predicted == truth).mean()),
        "macro_f1": float(sklearn_metrics.f1_score(truth, predicted, average="macro", zero_division=0)),
    }
    if probabilities.shape[1] == 2 and len(np.unique(truth[known])) == 2:
        scores["roc_auc"] = float(sklearn_metrics.roc_auc_score(truth[known], probabilities[known, 1]))
        is_positive, ranked = truth[known] == positive, probabilities[known, positive]
        scores["pr_auc"] = float(sklearn_metrics.average_precision_score(is_positive, ranked))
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
    columns = sklearn_metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.arange(classes), zero_division=0
    )
    return [
        {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(rows)}
        for precision, recall, f1, rows in zip(*columns, strict=True)
    ]


def regression_metrics(predicted: Floats, truth: Floats) -> Metrics:
    scores = {
        "rmse": float(sklearn_metrics.root_mean_squared_error(truth, predicted)),
        "mae": float(sklearn_metrics.mean_absolute_error(truth, predicted)),
    }
    if np.ptp(truth) > 0:
        scores["r2"] = float(sklearn_metrics.r2_score(truth, predicted))
        if np.ptp(predicted) > 0:
            scores["spearman"] = float(stats.spearmanr(truth, predicted).statistic)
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
