"""The metrics of classes and numbers, against scikit-learn's and SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from addnorm.tasks.metrics import classification_metrics, per_class_metrics, regression_metrics


@given(seed=st.integers(0, 10**6), classes=st.integers(2, 5), rows=st.integers(2, 30), positive=st.integers(0, 1))
def test_classes_with_tied_scores_and_unknown_labels(seed, classes, rows, positive):
    rng = np.random.default_rng(seed)
    weights, truth = rng.integers(1, 4, (rows, classes)), np.append([0, 1], rng.integers(-1, classes, rows - 2))
    chances = weights / weights.sum(axis=1, keepdims=True)
    predicted, known = chances.argmax(axis=1), truth >= 0
    found = classification_metrics(chances, truth, predicted, positive)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro", zero_division=0))
    if classes == 2:
        assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth[known], chances[known, 1]))
        precision = metrics.average_precision_score(truth[known] == positive, chances[known, positive])
        assert found["pr_auc"] == pytest.approx(precision)
    each = metrics.precision_recall_fscore_support(truth, predicted, labels=range(classes), zero_division=0)
    ours = [
        [one[name] for one in per_class_metrics(predicted, truth, classes)]
        for name in ("precision", "recall", "f1", "rows")
    ]
    np.testing.assert_allclose(ours, each)


@given(seed=st.integers(0, 10**6), rows=st.integers(0, 30))
def test_numbers_with_ties(seed, rows):
    truth, predicted = (np.append([0.0, 7.0], one) for one in np.random.default_rng(seed).integers(5, size=(2, rows)))
    assert regression_metrics(predicted, truth) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "mae": metrics.mean_absolute_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
            "spearman": stats.spearmanr(truth, predicted).statistic,
        }
    )
