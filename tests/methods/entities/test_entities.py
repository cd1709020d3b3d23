"""Training models of entities: nested ones, from few examples, and with a word list."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from conftest import BAD, FILLER, GOOD, QUICK, ctrl_c_at, make_entities, problem_of, said, write_json_lines

import addnorm
from addnorm import AddnormError

FAST = {"quality": "fast", "verbose": False}


def make_nested(rows, seed=0):
    """As `make_entities`, but a LOC and a 店 after it are an ORG."""
    records = make_entities(rows, seed)
    for row in records:
        for _, end, kind in row["label"][::2]:
            if kind == "LOC" and row["text"][end : end + 1] not in GOOD + BAD:
                row["text"] = row["text"][:end] + "店" + row["text"][end + 1 :]
        row["label"] += [[a, b + 1, "ORG"] for a, b, kind in row["label"] if kind + row["text"][b : b + 1] == "LOC店"]
    return records


def make_names(rows, seed):
    """Each text has two runs of the same letters. Only `NAMES` tells which of them is a name."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        first, second = rng.permutation([rng.choice(NAMES), rng.choice(OTHERS)])
        text = f"{rng.choice(list(FILLER))}{first}的{second}{rng.choice(list(FILLER))}"
        start = 1 if first in NAMES else 5
        records.append(
            {
                "text": text,
                "label": [{"start": start, "end": start + 3, "type": "PER", "text": text[start : start + 3]}],
            }
        )
    return records


RUNS = np.random.default_rng(0).permutation([a + b + c for a in GOOD + BAD for b in GOOD + BAD for c in GOOD + BAD])
NAMES, OTHERS = RUNS[:256].tolist(), RUNS[256:].tolist()


def write_words(path, terms, kind="PER"):
    pl.DataFrame({"term": terms, "type": kind}).write_csv(path)
    return path


def spans_of(model, text):
    return [(one["text"], one["type"]) for one in model.predict([text])["prediction"][0]]


@pytest.fixture
def brief_heads(monkeypatch):
    monkeypatch.setattr("addnorm.methods.entities.heads._MOST_STEPS", 20)


@pytest.fixture(scope="module")
def nested(tmp_path_factory, tiny_bert):
    out = tmp_path_factory.mktemp("models") / "nested"
    addnorm.fit(make_nested(400), out=out, base=tiny_bert, steps=200, **QUICK)
    return out


def test_nested_entities_are_found_by_a_model_and_by_its_bundle(nested, tmp_path):
    model = addnorm.load(nested)
    model.export(tmp_path / "bundle", format="onnx")
    for one in (model, addnorm.load(tmp_path / "bundle")):
        assert spans_of(one, "今天差慢店的好") == [("差慢店", "ORG"), ("差慢", "LOC"), ("好", "PER")]
    assert model.evaluate(make_nested(100, seed=1))["metrics"]["f1"] > 0.9
    with pytest.raises(AddnormError, match="nested entities"):
        model.export(tmp_path / "hf", format="hf")


def test_a_later_run_starts_from_the_span_head_of_each_type_that_it_shares(nested):
    rows = [row | {"label": [span for span in row["label"] if span[2] != "LOC"]} for row in make_nested(60, seed=2)]
    model = addnorm.fit(rows, base=nested, steps=1, lr=1e-9, head_lr=1e-9, verbose=False)
    before = addnorm.load(nested).network.spans
    torch.testing.assert_close(model.network.spans.types.weight, before.types.weight[3:])
    assert spans_of(model, "今天差慢店的好") == [("差慢店", "ORG"), ("好", "PER")]


def test_few_examples_are_all_trained_on_and_scored_out_of_fold(run, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr("addnorm.methods.entities.heads._MOST_STEPS", 100)
    monkeypatch.setattr("addnorm.methods.entities.heads._MOST_DROPOUT", 0)  # A narrow encoder has nothing to spare.
    data = write_json_lines(tmp_path / "a.jsonl", make_entities(40))
    result = run("fit", data, "--base", tiny_bert, "--out", "m", "--json")
    facts, model = json.loads(result.stdout), addnorm.load(tmp_path / "m")
    assert (facts["folds"], facts["split"], facts["recipe"]["freeze"]) == (5, {"train": 40, "valid": 40}, 2)
    assert (
        model.evaluate(make_entities(100, seed=1))["metrics"]["f1"] > facts["baselines"]["dictionary"]["metrics"]["f1"]
    )
    assert "cross-validation" in run("inspect", "m").stdout and (tmp_path / "m" / "report.html").exists()


def test_marks_that_follow_no_rule_get_no_good_score(tiny_bert):
    """Each name is marked once, so only a head that had seen its row, or a sentence made from it, could know it."""
    facts = addnorm.fit(make_names(40, seed=0), base=tiny_bert, **FAST).summary
    assert facts["metrics"]["precision"] < 0.7


@pytest.mark.parametrize("given", [FAST, {"steps": 60, **QUICK}], ids=["few", "many"])
def test_a_word_list_finds_what_no_example_shows_and_stays_with_the_model(
    tiny_bert, tmp_path, notices, given, brief_heads
):
    words, test = write_words(tmp_path / "w.csv", NAMES[:200]), make_names(100, seed=1)
    addnorm.fit(make_names(80, seed=0), base=tiny_bert, words=words, out=tmp_path / "m", **given)
    words.unlink()
    model = addnorm.load(tmp_path / "m")
    assert said(notices, "keeps the word list (200 terms)") and "words" in model.summary["baselines"]
    assert model.evaluate(test)["metrics"]["f1"] > 0.75 and str(tmp_path) not in json.dumps(model.summary)


def test_a_list_that_was_copied_from_the_marks_does_not_flatter_the_score(tiny_bert, tmp_path, notices, brief_heads):
    rows = make_names(40, seed=0)
    words = write_words(tmp_path / "w.csv", [row["label"][0]["text"] for row in rows[:33]])
    facts = addnorm.fit(rows, base=tiny_bert, words=words, **FAST).summary
    assert facts["metrics"]["f1"] < 0.8 and said(notices, "little beside the marked entities")


def test_a_list_and_plain_texts_give_a_model_with_no_score(run, tiny_bert, tmp_path):
    texts = [f"{first}，{name}，{last}" for first, name, last in zip(FILLER * 4, NAMES, FILLER[::-1] * 4, strict=False)]
    (tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    words = write_words(tmp_path / "w.csv", NAMES[:60])
    result = run("fit", "texts.txt", "--words", words, "--base", tiny_bert, "--out", "m", "--quality", "fast")
    model = addnorm.load(tmp_path / "m")
    assert "no measured score" in result.stdout and model.summary["metrics"] == {}
    assert spans_of(model, f"今，{NAMES[-1]}，天") == [(NAMES[-1], "PER")]  # The list lacks it.
    assert len(model.suggest({"text": texts}, top=3)) == 3
    refused = run("fit", "texts.txt", "--words", write_words(words, ["张三"]), "--base", tiny_bert, "--out", "n")
    assert refused.exit_code == 2 and "nothing to learn from" in refused.stderr
    assert "--words is for entities" in run("fit", "texts.txt", "--words", words, "--task", "classify").stderr


def test_unlabelled_rows_are_learnt_from_and_a_validation_file_is_only_scored(tiny_bert, brief_heads):
    rows = make_entities(12) + [{"text": row["text"], "label": None} for row in make_entities(30, seed=1)]
    valid = make_entities(30, seed=2)
    model = addnorm.fit(rows, valid=valid, base=tiny_bert, **FAST)
    assert model.summary["few_labels"]["unlabelled"] == 30
    assert model.summary["metrics"] == model.evaluate(valid)["metrics"]


def test_a_resumed_run_needs_the_same_list_and_ends_as_an_unbroken_one(tiny_bert, tmp_path, brief_heads):
    data, words = write_json_lines(tmp_path / "a.jsonl", make_names(4, 0)), write_words(tmp_path / "w.csv", NAMES[:99])
    whole = addnorm.fit(data, base=tiny_bert, words=words, **FAST)
    with ctrl_c_at(5):
        addnorm.fit(data, base=tiny_bert, words=words, out=tmp_path / "m", **FAST)
    write_words(words, NAMES[:98])
    with pytest.raises(AddnormError, match="data"):
        addnorm.fit(data, out=tmp_path / "m", resume=True, verbose=False)
    write_words(words, NAMES[:99])
    assert addnorm.fit(data, out=tmp_path / "m", resume=True, verbose=False).predict(data).equals(whole.predict(data))


def test_copies_of_a_text_share_a_fold():
    problem = problem_of(make_names(6, seed=0) * 5)
    assert len(set(zip(problem.train.whole.texts("text"), problem.scoring_folds, strict=True))) == 6


def test_compare_and_inspect_read_the_word_list(run, tiny_bert, tmp_path):
    lists = [write_words(tmp_path / name, terms) for name, terms in (("a.csv", OTHERS[:3]), ("b.csv", NAMES))]
    result = addnorm.compare(make_names(100, 0), vary={"words": lists}, seeds=2, base=tiny_bert, steps=5, verbose=False)
    assert result["variants"][0]["mean"] + 0.2 < result["variants"][1]["mean"]
    (tmp_path / "t.txt").write_text("\n".join(f"今，{name}，天" for name in NAMES), encoding="utf-8")
    assert "含 256 个词语的术语表" in run("inspect", "t.txt", "--words", "b.csv", "--lang", "zh").stdout


@pytest.mark.parametrize("settings", [{}, {"steps": 2}])
def test_marks_that_may_be_a_models_own_are_learnt_but_give_no_score(tiny_bert, tmp_path, brief_heads, settings):
    own = write_json_lines(tmp_path / "own.jsonl", make_entities(10))
    rows = [row | {"row": n, "suggested_by": "addnorm"} for n, row in enumerate(make_entities(40, seed=1))]
    suggested = write_json_lines(tmp_path / "next.jsonl", rows)
    split = addnorm.fit([own, suggested], base=tiny_bert, **FAST, **settings).summary["split"]
    assert split == ({"train": 48, "valid": 2} if settings else {"train": 50, "valid": 10})
    alone = addnorm.fit(suggested, base=tiny_bert, **FAST, **settings).summary
    assert alone["on_training_rows"] if settings else alone["metrics"] == {}


def test_marks_that_may_be_a_models_own_are_refused_as_a_validation_or_test_file(run, tagger, tmp_path):
    write_json_lines(tmp_path / "own.jsonl", rows := make_entities(30, seed=5))
    write_json_lines(tmp_path / "next.jsonl", [row | {"suggested_by": "addnorm"} for row in rows])
    for words in (["evaluate", tagger], ["fit", "own.jsonl", "--out", "m", "--valid"]):
        result = run(*words, "next.jsonl")
        assert result.exit_code == 2 and "cannot score a model" in result.stderr
    assert run("evaluate", tagger, "own.jsonl").exit_code == 0


def test_the_default_window_grows_to_hold_a_long_entity(tiny_bert, notices):
    rows = [
        *make_entities(60),
        *({"text": n * "店" + "好" * 150 + "店", "label": [[n, n + 150, "PER"]]} for n in (1, 2)),
    ]
    assert "up to 256 tokens" in addnorm.fit(rows, size="tiny", steps=1, verbose=False).summary["network"]
    assert not said(notices, "cannot be learnt")
    addnorm.fit(rows, size="tiny", steps=1, max_length=128, verbose=False)
    assert said(notices, "128 tokens", "cannot be learnt")
