"""The arithmetic of splits, batches, schedules, budgets and scores."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from addnorm import AddnormError
from addnorm.core.arrays import split_by_tokens
from addnorm.core.config import Settings, format_duration
from addnorm.data.tabular.split import split_rows
from addnorm.tasks.metrics import classification_metrics, regression_metrics
from addnorm.train.batching import BatchSampler
from addnorm.train.budget import Speed, fit_steps
from addnorm.train.recipe import Recipe

RECIPE = Recipe(
    **{"steps": 900, "batch_size": 8, "accumulate": 1, "lr": 1.0, "head_lr": 1.0, "weight_decay": 0.0, "warmup": 0.1},
    **{"clip": 1.0, "patience": 0, "validate_every": 300, "valid_rows": 100, "seed": 0},
)


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.floats(0.05, 0.4), st.integers(0, 9))
def test_a_split_is_a_stratified_partition_that_trains_every_class(sizes, share, seed):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    train, valid = split_rows(strata, int(share * len(strata)), seed)
    assert sorted([*train, *valid]) == list(range(len(strata)))
    assert set(strata[train]) == set(strata)
    for stratum, size in enumerate(sizes):
        assert abs((strata[valid] == stratum).sum() - size * len(valid) / len(strata)) <= 2.5


@given(st.integers(2, 200), st.integers(2, 64))
def test_each_epoch_has_every_row_once_and_no_batch_of_one(rows, size):
    order = BatchSampler(rows, size, seed=0)
    epochs = [[order.at(epoch * order.steps_per_epoch + s) for s in range(order.steps_per_epoch)] for epoch in (0, 1)]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(rows))
        assert all(2 <= len(batch) <= 1.5 * size for batch in batches)
    assert rows < 10 or not np.array_equal(*map(np.concatenate, epochs))


@given(st.lists(st.integers(1, 128), min_size=1, max_size=80), st.integers(100, 1000))
def test_passes_keep_the_order_and_bound_the_tokens(lengths, limit):
    lengths, rows = np.array(lengths), np.arange(len(lengths))[::-1]
    parts = split_by_tokens(rows, lengths, limit)
    assert np.concatenate(parts).tolist() == rows.tolist()
    assert all(0 < lengths[part].sum() <= limit + lengths.max() for part in parts)


@given(st.integers(1, 500), st.floats(0, 0.99))
def test_the_learning_rate_rises_to_its_peak_and_falls_within_the_run(steps, warmup):
    factors = np.array([replace(RECIPE, steps=steps, warmup=warmup).lr_factor(step) for step in range(steps)])
    peak = factors.argmax()
    assert factors[peak] == 1
    assert factors.min() > 0
    assert abs(peak - warmup * steps) <= 1
    assert (np.diff(factors[: peak + 1]) > 0).all() and (np.diff(factors[peak:]) < 0).all()


@given(st.floats(0.01, 5), st.floats(0.001, 0.1), st.floats(20, 5000))
def test_a_budget_gets_the_longest_schedule_that_fits(step, valid_row, seconds):
    def simulated(steps):
        return sum(step + 100 * valid_row * (done % 300 == 0 or done == steps) for done in range(1, steps + 1))

    steps = fit_steps(RECIPE, Speed(step, valid_row), seconds).steps
    assert simulated(steps) <= 0.9 * seconds + 1e-6
    assert steps == RECIPE.steps or simulated(steps + 1) > 0.9 * seconds - 1e-6


@given(st.integers(1, 100_000))
def test_a_printed_duration_reads_back_as_no_less(seconds):
    assert seconds <= Settings.of({"time": format_duration(seconds)}).time < seconds + 60


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"time": "soon"}, "such as 90s"),
        ({"lr": "nan"}, "above 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"dropout": 1}, "fraction"),
        ({"types": {"a": "float"}}, "number, category, text, date"),
        ({"encoding": "hex"}, "such as utf-8"),
        ({"epochs": 1, "steps": 1}, "one of them"),
    ],
)
def test_bad_settings_say_what_was_expected(settings, message):
    with pytest.raises(AddnormError, match=message):
        Settings.of(settings)


def test_settings_are_checked_however_they_are_built():
    assert Settings(time="1m30s", hidden="8,4") == replace(Settings(), time=90, hidden=[8, 4])
    for build in (Settings, lambda **changes: replace(Settings(), **changes)):
        with pytest.raises(AddnormError, match="lr=-1 is not valid"):
            build(lr=-1)


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    chances, truth = rng.dirichlet(np.ones(classes), 80), rng.integers(classes, size=80)
    scores = classification_metrics(chances, truth, chances.argmax(axis=1), 1)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, chances.argmax(1)))
    assert ("roc_auc" in scores) == (classes == 2)


def test_scores_worked_by_hand():
    chances = np.array([[0.8, 0.2], [0.4, 0.6], [0.5001, 0.4999], [0.1, 0.9]])
    scores = classification_metrics(chances, np.array([0, 0, 1, 1]), chances.argmax(axis=1), 1)
    assert (scores["accuracy"], scores["macro_f1"], scores["roc_auc"]) == (0.5, 0.5, 0.75)
    expected = {"rmse": (14 / 3) ** 0.5, "mae": 2, "r2": 1 - 14 / 8, "spearman": 0.5}
    assert regression_metrics(np.array([1.0, 5.0, 2.0]), np.array([0.0, 2.0, 4.0])) == pytest.approx(expected)
    assert regression_metrics(np.array([1.0]), np.array([3.0])) == {"rmse": 2, "mae": 2}
