"""`similar`, against scikit-learn's cosines and TF-IDF."""

import json

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter
from conftest import FILLER, make_reviews, said
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

import addnorm
from addnorm.data.text import ngram_index
from addnorm.methods.neural import search

WORDS = ["parcel", "late", "the", "refund", "a", "Parcels", "where", "is", "my", "and"]


def tfidf_cosines(queries, candidates, **settings):
    """scikit-learn's, where an n-gram that no candidate has weighs as much as their rarest."""
    known = TfidfVectorizer(sublinear_tf=True, **settings).fit(candidates)
    every = TfidfVectorizer(sublinear_tf=True, **settings).fit(queries + candidates)
    idf = dict(zip(known.get_feature_names_out(), known.idf_, strict=True))
    every.idf_ = np.array([idf.get(name, known.idf_.max()) for name in every.get_feature_names_out()])
    return (every.transform(queries) @ every.transform(candidates).T).toarray()


@given(st.integers(1, 60), st.integers(0, 40), st.integers(20, 2000), st.booleans())
def test_the_index_gives_tfidf_cosines_in_shards_of_any_size(rows, most_common, shard, is_chinese):
    rng, (units, gap) = np.random.default_rng(rows), (list(FILLER), "") if is_chinese else (WORDS, " ")
    texts = [gap.join(rng.choice(units, rng.integers(1, 9))) for _ in range(rows + 5)]
    tfidf = ngram_index.fit_idf(texts[5:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ngram_index, "_MOST_COMMON", most_common)
        patch.setattr(ngram_index, "_SHARD_CHARACTERS", shard)
        found = ngram_index.NgramIndex.of(texts[5:], tfidf).cosines(texts[:5])
    settings = (
        {"analyzer": "char", "ngram_range": (1, 2)} if is_chinese else {"analyzer": "char_wb", "ngram_range": (3, 5)}
    )
    np.testing.assert_allclose(found, tfidf_cosines(texts[:5], texts[5:], **settings), atol=1e-5)


@pytest.fixture(scope="module")
def encoder(tiny_bert):
    return addnorm.load(tiny_bert)


@given(st.integers(2, 30), st.integers(1, 40), st.integers(1, 200), st.booleans(), st.booleans())
def test_blocks_of_any_size_find_the_best_blended_scores(encoder, rows, top, block, has_others, ngrams):
    queries = make_reviews(rows)["review"].to_list()
    pool = make_reviews(rows + 1, seed=1)["review"].to_list() if has_others else queries
    expected = cosine_similarity(encoder.embed(queries), encoder.embed(pool))
    if ngrams:
        by_ngrams = tfidf_cosines(queries, pool, analyzer="char", ngram_range=(1, 2))
        spread = (1 - pdist(encoder.embed(pool), "cosine")).std()
        weight = 0.5 if len(pool) < 10 else np.clip(spread / (spread + 0.08), 0.3, 0.7).round(2)
        expected = (1 - weight) * expected + weight * by_ngrams
    if not has_others:
        np.fill_diagonal(expected, -1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_BLOCK_SCORES", block)
        found = encoder.similar(queries, to=pool if has_others else None, top=top, ngrams=ngrams)
    best = -np.sort(-expected)[:, : min(top, len(pool) - (not has_others))]
    np.testing.assert_allclose(found["score"], best.ravel(), atol=1e-5)
    np.testing.assert_allclose(found["score"], expected[found["row"] - 1, found["match_row"] - 1], atol=1e-5)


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


QUESTIONS = ["今天的饭菜送到了", "这家店的汤很咸", "我们吃的面很香", "饭菜送到还是冷的"]
FAQ = {"标准问题": QUESTIONS, "答案": [f"{question[::-1]}，这家店很快送到" for question in QUESTIONS]}


def test_a_faq_is_matched_by_its_named_column_and_gives_its_answers(run, tiny_bert):
    pl.DataFrame(FAQ).write_csv("faq.csv")
    pl.DataFrame({"用户提问": [QUESTIONS[0] + "了", QUESTIONS[3][1:]]}).write_csv("asked.csv")
    words = ["similar", tiny_bert, "asked.csv", "--to", "faq.csv", "--top", 1]
    matches = json.loads(run(*words, "--to-column", "标准问题", "--json").stdout)["matches"]
    assert list(matches[0]) == ["用户提问", "row", "match_row", "match_text", "score", "match_答案"]
    found = [(one["match_row"], one["match_text"], one["match_答案"]) for one in matches]
    assert found == [(row + 1, QUESTIONS[row], FAQ["答案"][row]) for row in (0, 3)]
    assert "'标准问题', '答案'. Name the one to read with --to-column." in run(*words).stderr
    assert "Did you mean '标准问题'" in run(*words, "--to-column", "标准").stderr
    assert "Add --to FILE" in run(*words[:3], "--to-column", "标准问题").stderr


def test_long_answers_are_not_taken_for_short_questions(tiny_bert, notices):
    model, faq = addnorm.load(tiny_bert), FAQ | {"标准问题": ["很慢", "汤咸", "面香", "菜冷"]}
    with pytest.raises(addnorm.AddnormError, match=r"several text columns.*--to-column"):
        model.similar(["汤很咸"], to=faq)
    assert model.similar(FAQ["答案"][2:3], to=faq, top=1)["match_标准问题"].to_list() == ["面香"]
    assert said(notices, "'答案'", "--to-column") and not said(notices, " --column")


def test_no_column_is_lost_to_a_clash_of_names(tiny_bert):
    asked = {"text": QUESTIONS[1:2], "match_答案": ["mine"], "答案": ["own"]}
    faq = FAQ | {"text": list("abcd"), "row": [5, 6, 7, 8], "row_to": list("efgh"), "^.*$": list("ijkl")}
    (found,) = addnorm.load(tiny_bert).similar(asked, to=faq, to_column="标准问题", top=1).drop("score").to_dicts()
    assert found == {
        **{"text": QUESTIONS[1], "match_答案_input": "mine", "答案": "own", "row": 1, "match_row": 2},
        **{"match_text": QUESTIONS[1], "match_答案": FAQ["答案"][1], "match_text_to": "b", "match_row_to": 6},
        **{"match_row_to_to": "f", "match_^.*$": "j"},
    }


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_the_matched_cells_are_written_as_they_were(run, tiny_bert, tmp_path, suffix):
    rows = [["q", "code", "count", "note"], *([text, f"00{n}", n, "=A1"] for n, text in enumerate(QUESTIONS))]
    faq = pl.DataFrame(rows[1:], rows[0], orient="row")
    {".csv": faq.write_csv, ".jsonl": faq.write_ndjson, ".xlsx": lambda name: save_sheet(rows, name)}[suffix](
        f"faq{suffix}"
    )
    (tmp_path / "asked.txt").write_text(f"{QUESTIONS[3]}\n{QUESTIONS[1]}\n", encoding="utf-8")
    for out in ("out.xlsx", "out.csv", "out.jsonl", "out.parquet"):
        words = ["asked.txt", "--to", f"faq{suffix}", "--to-column", "q", "--top", 1, "--out", out]
        assert run("similar", tiny_bert, *words).exit_code == 0
    cells = [row[-3:] for row in openpyxl.load_workbook("out.xlsx").active.values]
    assert cells == [("match_code", "match_count", "match_note"), ("003", 3, "=A1"), ("001", 1, "=A1")]
    assert (tmp_path / "out.csv").read_text(encoding="utf-8").endswith(",001,1,'=A1\n")
    for frame in (pl.read_ndjson("out.jsonl"), pl.read_parquet("out.parquet")):
        assert frame.row(1)[-3:] == ("001", 1 if suffix == ".jsonl" else "1", "=A1")


def save_sheet(rows, name):
    with xlsxwriter.Workbook(name, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
