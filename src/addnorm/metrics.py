"""Scores from predictions and true values. A score that the rows cannot define is left out."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics

Floats = NDArray[np.float64]
Metrics = dict[str, float]


def classification_metrics(probabilities: Floats, truth: NDArray[np.int64]) -> Metrics:
    """A true class of -1 is one the model does not know: it counts as wrong, and has no log loss."""
    predicted = probabilities.argmax(axis=1)
    known = truth >= 0
    scores = {
        "accuracy": float((predicted == truth).mean()),
        "macro_f1": float(metrics.f1_score(truth, predicted, average="macro", zero_division=0)),
    }
    if probabilities.shape[1] == 2 and len(np.unique(truth[known])) == 2:
        scores["roc_auc"] = float(metrics.roc_auc_score(truth[known], probabilities[known, 1]))
    scores["log_loss"] = float(-np.log(probabilities[known, truth[known]].clip(1e-15)).mean())
    return scores


def per_class_metrics(probabilities: Floats, truth: NDArray[np.int64]) -> list[Metrics]:
    predicted, classes = probabilities.argmax(axis=1), np.arange(probabilities.shape[1])
    columns = metrics.precision_recall_fscore_support(truth, predicted, labels=classes, zero_division=0)
    return [
        {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(rows)}
        for precision, recall, f1, rows in zip(*columns, strict=True)
    ]


def regression_metrics(predicted: Floats, truth: Floats) -> Metrics:
    scores = {
        "rmse": float(metrics.root_mean_squared_error(truth, predicted)),
        "mae": float(metrics.mean_absolute_error(truth, predicted)),
    }
    if np.ptp(truth) > 0:
        scores["r2"] = float(metrics.r2_score(truth, predicted))
        if np.ptp(predicted) > 0:
            scores["spearman"] = float(stats.spearmanr(truth, predicted).statistic)
    return scores
