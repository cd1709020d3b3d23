"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import make_homes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from addnorm import AddnormError, Classifier, Regressor

QUICK = {"members": 2, "hidden": (16,), "steps": 20, "lr": 0.1}


NOT_AS_REPEATS = {"check_sample_weight_equivalence_on_dense_data": "repeating rows changes the split and the batches"}


@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK)], expected_failed_checks=lambda _: NOT_AS_REPEATS)
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setattr("addnorm.methods.trees.method._MOST_ROUNDS", 10)
    check(estimator)


def homes_with_gaps():
    homes = pd.DataFrame(make_homes(240).to_dict(as_series=False))
    homes.loc[::25, "area"], homes.loc[::40, "city"] = np.nan, None
    return homes.drop(columns="price"), homes["price"]


def test_a_search_runs_on_a_frame_with_strings_and_gaps_and_leaves_it_untouched():
    x, y = homes_with_gaps()
    before = x.copy()
    search = GridSearchCV(Regressor(**QUICK), {"steps": [1, 60]}, cv=2).fit(x, y)
    assert search.best_params_ == {"steps": 60} and search.best_score_ > 0.7
    pd.testing.assert_frame_equal(x, before)


def test_a_pipeline_is_cross_validated_on_an_array():
    x = np.random.default_rng(0).normal(size=(300, 2))
    pipeline = make_pipeline(StandardScaler(), Classifier(**{**QUICK, "steps": 60}))
    assert cross_val_score(pipeline, x, x[:, 0] > 0, cv=2).min() > 0.85


@pytest.mark.parametrize(
    "labels",
    [["10", "2", "x"], [10, 2, -1], ["Yes", "yes", ""], [3.0, 1.0, 20.0], [" a", "b ", "c"], ["1", "02", "3"]],
    ids=str,
)
def test_probabilities_follow_the_order_of_the_classes(labels):
    x = [["a", 1.5], ["b", None], ["c", 2.5]]
    model = Classifier(**QUICK).fit(x * 20, labels * 20)
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict(x).tolist() == model.classes_[model.predict_proba(x).argmax(axis=1)].tolist() == labels


def test_every_kind_of_input_and_a_second_fit_give_the_same_model():
    x, y = homes_with_gaps()
    model = Regressor(**QUICK)
    expected = model.fit(x, y).predict(x)
    as_polars = pl.DataFrame(x.astype(object).where(x.notna(), None).to_dict("list"))
    for same in (x.to_numpy(), as_polars, x.rename(columns={"age": "target"})):
        np.testing.assert_allclose(model.fit(same, y).predict(same), expected)


def test_other_settings_reach_fit_but_never_override_a_parameter():
    x, y = homes_with_gaps()
    assert list(Regressor(steps=1, settings={"ignore": ["age"]}).fit(x, y).model_.columns) == ["area", "city"]
    with pytest.raises(AddnormError, match="cannot hold 'steps'"):
        Regressor(steps=1, settings={"steps": 2}).fit(x, y)


@pytest.mark.parametrize("settings", [{"ignore": ["x1"]}, {"split_by_group": "x1"}])
def test_settings_leave_out_an_arrays_column_and_the_rest_stay_numbers(settings):
    X = np.column_stack([np.arange(120), np.arange(120) % 10, np.arange(120) % 7])
    model = Regressor(steps=2, members=2, settings=settings).fit(X, X[:, 0] ** 0.5).model_
    assert model.columns == {"x0": "number", "x2": "number"}
