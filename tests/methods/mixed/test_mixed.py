"""Text beside other columns, and several texts."""

import numpy as np
import polars as pl
import pytest
import torch
from conftest import FILLER, QUICK, VOCAB, ctrl_c_at, make_homes, make_listings, make_reviews, said, training_of
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.data.text.tokenizer import Tokenizer


def test_both_halves_are_learnt_and_shown_beside_each_alone(run, mixed_model):
    model = addnorm.load(mixed_model)
    alone = [model.summary["baselines"][name]["metrics"]["rmse"] for name in ("table-only", "linear")]
    assert model.evaluate(make_listings(200, seed=5))["metrics"]["rmse"] < 0.5 * min(alone)
    page = run("inspect", mixed_model).stdout
    assert "the other columns alone" in page and "character n-grams" in page


@pytest.mark.parametrize(("target", "unused", "metric"), [("label", "price", "accuracy"), ("price", "label", "r2")])
def test_the_one_half_with_the_signal_is_learnt_though_texts_are_empty(tiny_bert, target, unused, metric):
    rows = make_homes(500).hstack(make_reviews(500, seed=3)).drop(unused)
    gappy = rows[:400].with_columns(review=pl.when(pl.int_range(400) % 10 > 0).then("review"))
    model = addnorm.fit(gappy, target, base=tiny_bert, steps=150, **QUICK)
    assert model.summary["rows"] == 400 and len(model.predict(gappy)) == 400
    assert model.evaluate(rows[400:])["metrics"][metric] > 0.9


def test_a_row_alone_gets_what_it_gets_among_others(mixed_model):
    model, rows = addnorm.load(mixed_model), make_listings(30, seed=5)
    assert model.predict(rows[7])["prediction"][0] == pytest.approx(model.predict(rows)["prediction"][7], rel=1e-5)
    assert model.embed(["好香"]).shape == (1, 24)


def test_the_tables_opinion_of_a_training_row_is_that_of_members_that_never_saw_it(tiny_bert):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(300, 6))).with_columns(
        y=rng.normal(size=300), review=make_reviews(300)["review"]
    )
    training = training_of(rows, target="y", base=tiny_bert)
    module, network, train = training.module, training.network().train(), training.problem.train
    truth = train.truth[train.rows]
    *table, folds = module.spec.preprocessor.collate(module.train_encoded, train.rows, module.hardware)[1:]
    apart, every = (network.table.out_of_fold(*table, asked)[:, 0] for asked in (folds, torch.full_like(folds, -1)))
    assert np.corrcoef(apart, truth)[0, 1] < 0.2 and np.corrcoef(every, truth)[0, 1] > 0.5  # The target is noise.


def test_short_text_is_read_only_if_it_pays():
    useful, idle = make_listings(400), make_homes(400).hstack(make_reviews(400, seed=3).drop("label"))
    facts = addnorm.inspect(useful, "price")
    assert facts["network"] == "MLP" and said(facts["warnings"], "'review' as short strings", "quick probe")
    leading = useful.with_columns(pl.col("price") + 3e7 * (make_reviews(400, 1)["label"] == "好评").cast(int))
    facts = addnorm.inspect(leading, "price")
    assert facts["network"] == "BERT and MLP" and said(facts["warnings"], "'review' is read", "quick probe")
    facts = addnorm.inspect(idle, "price")
    assert (facts["network"], facts["columns"]["review"]["type"]) == ("MLP", "ignored")
    assert said(facts["warnings"], "will not be used", "quick probe", "review=text")
    assert addnorm.inspect(idle, "price", types={"review": "text"})["network"] == "BERT and MLP"
    assert addnorm.inspect(idle.with_columns(pl.col("review") + FILLER * 2), "price")["network"] == "BERT and MLP"


@given(st.lists(st.integers(0, 20), min_size=3, max_size=5), st.integers(7, 40))
def test_several_texts_share_the_room_fairly(lengths, max_length):
    tokenizer = Tokenizer.of({token: place for place, token in enumerate(VOCAB)}, lowercase=True)
    ids = tokenizer.encode(*(["好" * length] for length in lengths), max_length=max_length).ids(0)
    kept = np.diff([0, *np.flatnonzero(ids == tokenizer.sep_id)]) - 1
    assert len(ids) == min(max_length, 1 + sum(lengths) + len(lengths))
    assert all(n == length or n >= kept.max() - 1 for n, length in zip(kept, lengths, strict=True))


def test_the_third_of_three_texts_is_read(tiny_bert):
    rows = make_reviews(400).with_columns(
        **{name: make_reviews(400, seed)["review"] for seed, name in ((1, "a"), (2, "b"))}
    )
    rows = rows.select("label", *(pl.col(name).str.replace_all("[好香快棒差慢冷咸]", "") for name in "ab"), "review")
    model = addnorm.fit(rows, base=tiny_bert, steps=150, **QUICK)
    assert list(model.columns) == ["a", "b", "review"] and model.summary["metrics"]["accuracy"] > 0.9


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, tiny_bert):
    rows, given = make_listings(60), {**QUICK, "base": tiny_bert, "steps": 6}
    whole = addnorm.fit(rows, "price", **given)
    with ctrl_c_at(3):
        addnorm.fit(rows, "price", out=tmp_path / "m", **given)
    assert addnorm.fit(rows, out=tmp_path / "m", resume=True, verbose=False).predict(rows).equals(whole.predict(rows))


def test_transformers_has_no_such_model(mixed_model, tmp_path):
    with pytest.raises(AddnormError, match="no model for text beside other columns"):
        addnorm.load(mixed_model).export(tmp_path / "hf", format="hf")
