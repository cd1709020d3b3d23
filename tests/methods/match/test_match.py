"""`fit --task match`, and using its model."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import FILLER, RELEASED, close_records, ctrl_c_at, make_reviews, problem_of, said, untranslated
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score, roc_curve, top_k_accuracy_score

import addnorm
from addnorm.methods.match.examples import Contrast, Examples
from addnorm.methods.match.fitting import fit_threshold
from addnorm.methods.match.training import contrastive_loss

ANSWERS = [f"这家店 {topic}" for topic in range(10)]
FAQ = {"answer": ANSWERS, "link": [f"/help/{topic}" for topic in range(10)]}
QUICK = {"task": "match", "lr": 3e-3, "batch_size": 16, "verbose": False}


def make_faq_pairs(rows, seed=0):
    """One letter in a question decides its answer, with which it shares no telling character."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(len(ANSWERS), size=rows)
    questions = ["".join(rng.choice(list(FILLER), 5)) + "abcdefghij"[topic] for topic in topics]
    return pl.DataFrame({"question": questions, "answer": [ANSWERS[topic] for topic in topics]})


def with_non_matches(pairs):
    wrong = pairs.with_columns(pl.col("answer").replace(ANSWERS, np.roll(ANSWERS, 1)), label=0)
    return pl.concat([pairs.with_columns(label=1), wrong])


@pytest.fixture(scope="module")
def matcher(tmp_path_factory, tiny_bert):
    out = tmp_path_factory.mktemp("models") / "matcher"
    addnorm.fit(make_faq_pairs(300), "answer", out=out, base=tiny_bert, steps=120, validate_every=40, **QUICK)
    return out


def test_training_finds_the_answers_that_neither_ngrams_nor_the_base_find(matcher):
    model, new = addnorm.load(matcher), make_faq_pairs(50, seed=1)
    assert model.summary["metrics"]["recall_at_1"] > 0.9 and model.summary["not_beaten"] == []
    assert [one["metrics"]["recall_at_1"] < 0.4 for one in model.summary["baselines"].values()] == [True, True]
    found = model.similar(new, to=FAQ, top=1)
    assert (found["match_text"] == new["answer"]).mean() > 0.9
    assert found["accepted"].to_list() == (found["score"] >= model.summary["no_match"]["threshold"]).to_list()


def test_a_question_whose_answer_is_missing_has_no_match_and_scores_do_not_depend_on_the_file(matcher):
    model, new = addnorm.load(matcher), make_faq_pairs(60, seed=1)
    whole, half = (model.similar(new, to={"answer": answers}, top=1) for answers in (ANSWERS, ANSWERS[:5]))
    is_there = new["answer"].is_in(ANSWERS[:5])
    assert (half["accepted"] == is_there).mean() > 0.85
    np.testing.assert_allclose(half["score"].filter(is_there), whole["score"].filter(is_there), atol=1e-5)


def test_evaluate_gives_scikit_learns_ranking_scores(tiny_bert):
    model = addnorm.fit(make_faq_pairs(100), "answer", base=tiny_bert, steps=15, **QUICK)
    new = make_faq_pairs(60, seed=1)
    scores = model.similar(new, to=FAQ, top=10).sort("row", "match_row")["score"].to_numpy().reshape(60, 10)
    truth = [ANSWERS.index(answer) for answer in new["answer"]]
    expected = {f"recall_at_{k}": top_k_accuracy_score(truth, scores, k=k) for k in (1, 5)}
    expected["mrr"] = label_ranking_average_precision_score(np.eye(10)[truth], scores)
    assert expected["recall_at_1"] < expected["recall_at_5"]
    assert model.evaluate(new)["metrics"] == model.evaluate(with_non_matches(new))["metrics"] == pytest.approx(expected)
    assert model.evaluate(make_faq_pairs(100))["on_training_rows"]


@pytest.mark.parametrize("layers", [None, 1])
def test_a_run_that_does_harm_keeps_the_model_that_it_started_from(matcher, notices, layers):
    new, settings = make_faq_pairs(150, seed=2), QUICK | {"lr": 0.5, "steps": 5, "layers": layers}
    model = addnorm.fit(new, "answer", base=matcher, **settings)
    assert said(notices, "keeps the base's weights") and model.summary["best_step"] == 0
    assert model.summary["metrics"]["mrr"] >= model.summary["baselines"]["untrained"]["metrics"]["mrr"] > 0.9
    np.testing.assert_array_equal(model.embed(ANSWERS), addnorm.load(matcher).embed(ANSWERS))


@pytest.mark.parametrize(
    "given",
    [{}, {"target": "label"}, {"target": "answer"}, {"source": "question"}, {"target": "label", "source": "question"}],
)
def test_the_target_may_name_the_label_or_the_second_text(given):
    pairs = with_non_matches(make_faq_pairs(40)).with_row_index("id")
    problem = problem_of(pairs, task="match", **given)
    assert problem.names == ("question", "answer", "label")
    assert len(problem.matching) + len(problem.held_out.questions) == 40


@pytest.mark.parametrize(
    ("change", "words", "advice"),
    [
        ({"label": pl.int_range(80) % 3}, "--target answer", "line 4: the label '2' in column 'label' is neither"),
        ({"label": 0}, "--target label", "no pair has the label 1"),
        ({"label": pl.int_range(80) < 5}, "", "have 5 different questions"),
        ({"answer": pl.int_range(80)}, "--target answer", "neither texts nor labels"),
        ({"other": pl.col("question").str.reverse()}, "--target answer", "Name the questions with --source"),
        ({}, "--target answer --source answer", "both the source and the target"),
        ({"shop": 1}, "--target answer --split-by-group shop", "none can be held out"),
        ({"label": None, "same": pl.col("label")}, "--target answer", "column 'same' has 0 and 1"),
        ({}, "--target answer --freeze 3", "no layer to train"),
    ],
)
def test_bad_pairs_are_refused_before_training(run, tiny_bert, change, words, advice):
    with_non_matches(make_faq_pairs(40)).with_columns(**change).write_csv("pairs.csv")
    result = run("fit", "pairs.csv", "--task", "match", "--base", tiny_bert, *words.split())
    assert (result.exit_code, advice in result.stderr) == (2, True), result.stderr


@given(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 150), st.booleans()), max_size=60), st.integers(0, 9))
def test_no_held_out_question_is_in_a_matching_training_pair_and_no_match_is_a_negative(links, seed):
    links += [(200 + number, 300 + number % 3, True) for number in range(12)]
    rows = [{"a": f"Text {a}", "b": f"text {b}", "label": int(is_match)} for a, b, is_match in links]
    problem = problem_of(rows, task="match", source="a", target="b", seed=seed, valid_share=0.4)
    trained = {text.lower() for name in "ab" for text in problem.matching.strings(name)}
    assert trained and problem.held_out.questions and not trained & set(map(str.lower, problem.held_out.questions))
    examples = Examples.of(problem)
    batch = examples.batch(np.arange(count := len(examples.pairs)), np.random.default_rng(seed))
    texts, matches = [examples.texts[one] for one in batch.texts], set(problem.matching.frame["a", "b"].rows())
    for question, is_related in zip(texts[:count], batch.is_related_BC, strict=True):
        negatives = [text for text, flag in zip(texts[count:], is_related, strict=False) if not flag]
        assert not any((question, text) in matches or question.lower() == text for text in negatives)


def test_a_hard_negative_is_labelled_so_or_else_shares_the_questions_ngrams():
    rows = [(f"how to {verb} item {n}", f"{verb * 3} guide {n}", 1) for verb in ("buy", "cancel") for n in range(30)]
    pairs = pl.DataFrame([*rows, (rows[0][0], "opening hours", 0)], ["q", "a", "label"], orient="row")
    examples = Examples.of(problem_of(pairs, task="match", target="a", valid_rows=1))
    questions = np.array([examples.texts.index(rows[row][0]) for row in (0, *[40] * 20)])
    labelled, *mined = (examples.texts[one] for one in examples.hard_negatives(questions, np.random.default_rng(0)))
    assert labelled == "opening hours" and rows[40][1] not in mined and all("cancel" in text for text in mined)


def test_the_loss_is_the_cross_entropy_of_both_directions():
    vectors = F.normalize(torch.randn(7, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64))
    logits, own = 20 * vectors[:3] @ vectors[3:7].T, torch.tensor([2, 0, 1])
    expected = F.cross_entropy(logits, own) + F.cross_entropy(logits.T[own], torch.arange(3))
    found = contrastive_loss(vectors, Contrast(np.arange(7), own.numpy(), np.eye(4, dtype=bool)[own]))
    assert found.item() == pytest.approx(1.5 * expected.item())
    assert contrastive_loss(vectors[:3], Contrast(np.arange(3), np.zeros(2, int), np.ones((2, 1), bool))) == 0


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 30))
def test_the_threshold_is_the_best_point_of_the_roc_curve_that_keeps_nine_matches_in_ten(seed, count, other_count):
    rng = np.random.default_rng(seed)
    matches, others = np.append(rng.normal(1, 1, count).round(1), 9), rng.normal(0, 1, other_count).round(1)
    is_match = np.arange(count + 1 + other_count) <= count
    false, true, _ = roc_curve(is_match, np.append(matches, others), drop_intermediate=False)
    threshold = fit_threshold(matches, others)
    assert np.mean(matches >= threshold) - np.mean(others >= threshold) == pytest.approx(
        max((true - false)[true >= 0.9])
    )


def test_a_resumed_run_on_int8_layers_equals_one_that_was_not_interrupted(wide_bert, tmp_path):
    pairs = with_non_matches(make_faq_pairs(150))
    settings = QUICK | {"base": wide_bert, "steps": 24, "lr": 1e-3, "quality": "fast", "report": False}
    whole = addnorm.fit(pairs, "label", **settings)
    with ctrl_c_at(7):
        addnorm.fit(pairs, "label", out=tmp_path / "m", **settings)
    addnorm.fit(pairs, "label", out=tmp_path / "m", resume=True, **settings)
    assert whole.summary["best_step"] > 0 and whole.summary["recipe"]["freeze"] == 2
    assert addnorm.load(tmp_path / "m").similar(pairs[:9], to=FAQ).equals(whole.similar(pairs[:9], to=FAQ))


def test_the_commands_describe_the_model_in_both_languages_and_it_keeps_no_text(run, matcher, tmp_path):
    make_faq_pairs(30, seed=1).write_csv("new.csv")
    assert "among 10 candidates" in run("evaluate", matcher, "new.csv").stdout
    assert "文本匹配" in run("inspect", "new.csv", "--task", "match", "--target", "answer", "--lang", "zh").stdout
    assert "即视为没有匹配" in run("inspect", matcher, "--lang", "zh").stdout
    assert run("report", matcher, "--data", "new.csv", "--out", "r.html").exit_code == 0
    assert "put the right text first" in (tmp_path / "r.html").read_text("utf-8")
    assert "similar or serve, with --to FILE" in run("predict", matcher, "new.csv").stderr
    assert untranslated(addnorm.load(matcher).facts) == []
    stored = b"".join(path.read_bytes() for path in matcher.iterdir())
    assert not any(question.encode() in stored for question in make_faq_pairs(300)["question"])


def test_a_pickle_and_the_exports_match_as_the_model_does_and_it_is_a_base(matcher, tmp_path):
    model, new = addnorm.load(matcher), make_faq_pairs(8, seed=1)
    model.export(tmp_path / "onnx", format="onnx")
    for copy in (pickle.loads(pickle.dumps(model)), addnorm.load(tmp_path / "onnx")):
        assert copy.similar(new, to=FAQ, top=1).to_dicts() == close_records(
            model.similar(new, to=FAQ, top=1).to_dicts()
        )
    model.export(tmp_path / "hf", format="hf")
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")(ANSWERS, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(tmp_path / "hf")(**tokens).last_hidden_state.detach()
    for vectors in (F.normalize(states.mean(dim=1)), addnorm.load(tmp_path / "hf").embed(ANSWERS)):
        np.testing.assert_allclose(vectors, model.embed(ANSWERS), atol=1e-5)
    assert addnorm.fit(make_reviews(40), "label", base=matcher, steps=1, verbose=False).classes


@pytest.mark.parametrize("name", ["model", "bundle"])
def test_a_released_model_finds_the_same_matches(name):
    saved = json.loads((RELEASED / "format-7/match/matches.json").read_bytes())
    found = addnorm.load(RELEASED / "format-7/match" / name).similar(saved["rows"], to=saved["to"], top=2)
    assert found.to_dicts() == close_records(saved["matches"])
