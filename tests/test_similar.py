"""`similar`, against scikit-learn's nearest neighbours."""

import json

import numpy as np
import polars as pl
import pytest
from conftest import make_reviews, said
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import addnorm
from addnorm.analysis import neighbours
from addnorm.inputs.embedding import unit_vectors


@given(st.integers(2, 30), st.integers(1, 40), st.integers(1, 200), st.booleans())
def test_blocks_of_any_size_find_the_same_neighbours(rows, top, block, has_others):
    queries, others = (unit_vectors(np.random.default_rng(seed).normal(size=(rows + seed, 5))) for seed in (0, 1))
    count = min(top, rows + 1 if has_others else rows - 1)
    index = NearestNeighbors(n_neighbors=count, metric="cosine").fit(others if has_others else queries)
    distances, expected = index.kneighbors(queries if has_others else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_BLOCK_SCORES", block)
        found, scores = neighbours.nearest(queries, others if has_others else None, top)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(scores, 1 - distances, atol=1e-6)


def test_a_duplicate_is_the_best_match_and_an_empty_text_has_none(tiny_bert, notices):
    found = addnorm.load(tiny_bert).similar(["今天很好", None, "汤很咸", "今天很好"], top=1)
    assert found["row"].to_list() == [1, 3, 4]
    assert found.select("match_row", "match_text", "score").row(0) == (4, "今天很好", pytest.approx(1))
    assert said(notices, "1 empty text") and said(notices, "sentence encoder")


def test_the_command_matches_with_another_file(run, tiny_bert, tmp_path):
    reviews = make_reviews(30)
    reviews[[7, 3]].write_csv(tmp_path / "new.csv")
    reviews.select(answer="review").write_csv(tmp_path / "known.csv")
    words = ["similar", tiny_bert, "new.csv", "--column", "review", "--to", "known.csv", "--top", 2]
    matches = json.loads(run(*words, "--json").stdout)["matches"]
    assert [(one["row"], one["match_row"]) for one in matches[::2]] == [(1, 8), (2, 4)]
    assert run(*words, "--out", "out.parquet").exit_code == 0
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == matches
    assert "never written over" in run(*words, "--out", "known.csv").stderr


@pytest.mark.parametrize(("texts", "top", "message"), [(["好"], 1, "no two texts"), (["好", "差"], 0, "1 or more")])
def test_bad_input_is_refused(tiny_bert, texts, top, message):
    with pytest.raises(addnorm.AddnormError, match=message):
        addnorm.load(tiny_bert).similar(texts, top=top)
