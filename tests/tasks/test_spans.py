"""Entities and answers: windows, decoding, scores, and the trained models."""

import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import seqeval.metrics
import torch
import transformers
from conftest import (
    FILLER,
    QUICK,
    VOCAB,
    ctrl_c_at,
    make_entities,
    make_questions,
    problem_of,
    said,
    training_of,
    write_json_lines,
)
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.bio import best_valid_path, bio_tags, chunks, parse_tag
from addnorm.data.io.read import read_table
from addnorm.data.text.spans import Span, trimmed
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.windows import Windows, cut_windows
from addnorm.methods.entities.training import EntityModule
from addnorm.methods.span_baselines import closest_clause, dictionary_entities
from addnorm.tasks import Answer, Tag
from addnorm.tasks.base.span import by_row
from addnorm.tasks.metrics import answer_scores

TOKENIZER = Tokenizer.of({token: place for place, token in enumerate(VOCAB)}, lowercase=True).literal()
TAG, ANSWER = Tag(target="label", types=["LOC", "PER"]), Answer(target="answers", can_abstain=True)


@given(st.integers(0, 3000), st.integers(1, 600))
def test_windows_cover_every_token_and_every_short_span(tokens, room):
    windows = cut_windows(tokens, room)
    assert (windows[0][0], windows[-1][1]) == (0, tokens) and all(end - start <= room for start, end in windows)
    assert all(a < c and b - c >= room // 4 for (a, b), (c, _) in itertools.pairwise(windows))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_the_best_valid_path_is_that_of_an_exhaustive_search(seed, length):
    scores, tags = np.random.default_rng(seed).normal(size=(length, 5)), bio_tags(["X", "Y"])

    def is_valid(path):
        pairs = itertools.pairwise(["O", *(tags[place] for place in path)])
        return all(tag[0] != "I" or before[2:] == tag[2:] for before, tag in pairs)

    paths = filter(is_valid, itertools.product(range(5), repeat=length))
    assert tuple(best_valid_path(scores)) == max(paths, key=lambda path: scores[np.arange(length), path].sum())


@given(st.integers(0, 10**6))
def test_entity_scores_agree_with_seqeval(seed):
    rng = np.random.default_rng(seed)
    true, found = (rng.choice(bio_tags(TAG.types), (8, 9), p=[0.4, 0.2, 0.1, 0.2, 0.1]).tolist() for _ in range(2))
    rows = [
        by_row([Span(a, b, "", kind) for a, b, kind in chunks(list(map(parse_tag, tags)))] for tags in side)
        for side in (found, true)
    ]
    theirs = seqeval.metrics.classification_report(true, found, output_dict=True, zero_division=0)
    ours = {"micro avg": TAG.score(*rows), **TAG.details(*rows)["types"]}
    for name, scores in ours.items():
        assert [scores[key] for key in ("precision", "recall", "f1")] == pytest.approx(list(theirs[name].values())[:3])
    assert ours["micro avg"]["macro_f1"] == pytest.approx(theirs["macro avg"]["f1-score"])
    assert TAG.row_errors(*rows).mean() == pytest.approx(1 - theirs["micro avg"]["f1-score"])


def round_trip(task, text, spans, question=None, max_length=16):
    """What comes back from a network that gives exactly its training targets."""
    windows = Windows.of(TOKENIZER, [text], question and [question], max_length)
    targets, inexact = task.window_targets(document := windows.documents[0], spans)
    if question:
        outputs = [
            30.0 * (np.arange(length)[:, None] == ends) for length, ends in zip(windows.lengths, targets, strict=True)
        ]
    else:
        outputs = [30.0 * (tags[:, None] == np.arange(task.head.outputs)) for tags in targets]
    assert windows.lengths.max() <= max_length
    return [span[:4] for span in task.spans_in(document, outputs)], inexact


@given(
    st.lists(
        st.sampled_from(["北里 12号", "iPhone15", "ＡＢＣ", "😡", "𠮷", "İ", "好\u200b香", "[SEP]", "e\u0301a"]),
        max_size=30,
    )
)
def test_entities_come_back_as_the_original_text_from_any_window(names):
    text, spans = "今天", []
    for place, name in enumerate(names):
        spans.append(Span(len(text), len(text + name), name, TAG.types[place % 2]))
        text += name + "的" * (1 + place % 3)
    assert round_trip(TAG, text, spans) == ([span[:4] for span in spans], 0)


def test_an_edge_inside_a_word_is_counted_unless_pieces_are_tagged():
    spans = [Span(1, 7, "iPhone", "PER")]
    assert round_trip(TAG, "好iPhone15好", spans) == ([(1, 9, "iPhone15", "PER")], 1)
    assert round_trip(Tag(target="label", types=TAG.types, whole_words=False), "好iPhone15好", spans) == (
        [spans[0][:4]],
        0,
    )


@given(st.integers(0, 60), st.integers(1, 40))
def test_an_answer_is_found_anywhere_beside_a_question_of_any_length(start, asked):
    text = (FILLER * 4)[:start] + "好香" + (FILLER * 4)[start:]
    found, _ = round_trip(ANSWER, text, [Span(start, start + 2, "好香")], "吃" * asked, max_length=24)
    assert found[0] == (start, start + 2, "好香", "")
    assert round_trip(ANSWER, text, [], "吃" * asked, max_length=24)[0][0] == (-1, -1, "", "")


def test_a_window_with_part_of_the_answer_is_trained_as_having_none():
    document = Windows.of(TOKENIZER, [FILLER[:14]], ["吃"], 12).documents[0]
    assert document.windows == [(0, 8), (6, 14)]
    targets, _ = ANSWER.window_targets(document, [trimmed(FILLER, 6, 10)])
    assert [ends.tolist() for ends in targets] == [[0, 0], [3, 6]]


@given(st.integers(0, 10**6))
def test_top_answers_are_those_of_an_exhaustive_search(seed):
    text = "好香快好香差慢好"
    logits = 2 * np.random.default_rng(seed).normal(size=(13, 2))  # [CLS], two of the question, [SEP], the text, [SEP].
    task = Answer(target="answers", longest=3, n_best=4)
    found = task.spans_in(Windows.of(TOKENIZER, [text], ["今天"], 32).documents[0], [logits])
    every = [(logits[4 + a, 0] + logits[4 + b, 1], text[a : b + 1]) for a in range(8) for b in range(a, min(8, a + 3))]
    assert [span.text for span in found] == list(dict.fromkeys(part for _, part in sorted(every, reverse=True)))[:4]
    assert all(text[span.start : span.end] == span.text for span in found)


@pytest.mark.parametrize(
    ("ours", "gold", "exact", "f1"),  # Worked out from the definitions in the SQuAD paper.
    [
        ("The Broncos.", "broncos", 1, 1),
        ("Denver Broncos", "the Broncos", 0, 2 / 3),
        ("go go go", "go on", 0, 0.4),
        ("U.S. army", "US Army", 1, 1),
        ("theatre", "atre", 0, 0),
        ("", "1066", 0, 0),
        ("", "", 1, 1),
    ],
)
def test_english_answers_score_as_in_squad(ours, gold, exact, f1):
    assert answer_scores(ours, [gold]) == pytest.approx((exact, f1))


def test_chinese_answers_score_by_character():
    assert answer_scores("北京大学", ["上海", "北京"]) == (0, pytest.approx(2 / 3))
    assert answer_scores("《北京》。", ["北京"]) == (1, 1)
    assert answer_scores("２００８年", ["2008"]) == (0, pytest.approx(2 / 3))


def test_the_baselines():
    texts = ["北京大学好", "中国好", "其中", "中间", "Ann sings"]
    truth = [
        [trimmed(texts[0], 0, 4, "ORG")],
        [trimmed(texts[1], 0, 1, "LOC")],
        [],
        [],
        [trimmed(texts[4], 0, 3, "PER")],
    ]
    found = list(dictionary_entities(texts, truth, ["在北京大学中", "Anna and Ann"]))
    assert [[span[:4] for span in spans] for spans in found] == [[(1, 5, "北京大学", "ORG")], [(9, 12, "Ann", "PER")]]
    assert closest_clause("票价多少", "今天下雨，票价3.5元。再见")[0].text == "票价3.5元"


@pytest.mark.parametrize("rows", [make_entities(20), make_questions(20)], ids=["tag", "answer"])
def test_accumulated_gradients_equal_one_batch(tiny_bert, rows):
    def gradients(**given):
        stepper = training_of(rows, base=tiny_bert, dropout=0, precision="fp32", **given).stepper()
        stepper.backward(stepper.passes(np.arange(8)))
        return [parameter.grad for parameter in stepper.network.parameters() if parameter.requires_grad]

    torch.testing.assert_close(gradients(batch_size=8), gradients(batch_size=2, accumulate=4))


def test_a_tagger_finds_entities_far_past_its_window_once(tagger):
    rows, model = make_entities(2, seed=1, length=(2000, 2001)), addnorm.load(tagger)
    scores = model.evaluate(rows)
    assert sum(kind["entities"] for kind in scores["types"].values()) == sum(len(row["label"]) for row in rows)
    assert scores["metrics"]["f1"] > 0.85 and said(scores["warnings"], "2 rows (100.0%) ran past 20 tokens")
    found = model.predict([rows[0]["text"]])["prediction"][0].to_list()
    assert found[-1]["end"] > 2000 and all(a["end"] <= b["start"] for a, b in itertools.pairwise(found))
    assert all(rows[0]["text"][e["start"] : e["end"]] == e["text"] and 0 < e["confidence"] <= 1 for e in found)


def test_entities_on_the_command_line(run, tagger, tmp_path):
    (tmp_path / "new.txt").write_text("今天好香的店\n\n \u200b\n差\n", encoding="utf-8")
    expected = [[("好香", "PER", 2, 4)], [], [], [("差", "LOC", 0, 1)]]
    for name in ("p.jsonl", "p.csv", "p.xlsx", "p.parquet"):
        assert run("predict", tagger, "new.txt", "--out", name).exit_code == 0
        written = read_table(tmp_path / name, Settings()).values("prediction")
        assert [[tuple(entity.values())[:4] for entity in row] for row in written] == expected
    assert "好香  PER  2-4" in run("predict", tagger, "--text", "今天好香的店").stdout
    assert json.loads(run("evaluate", tagger, "p.csv", "--target", "prediction", "--json").stdout)["metrics"]["f1"] == 1
    assert "look up the training entities" in run("inspect", tagger).stdout


def test_a_model_trained_on_other_names_takes_the_usual_ones(tiny_bert):
    rows = [{"正文": row["text"], "标注": row["label"]} for row in make_entities(30)]
    model = addnorm.fit(rows, "标注", base=tiny_bert, steps=1, **QUICK)
    frame = model.predict(pd.DataFrame({"text": ["好香"]}, index=[7]))
    assert list(frame.columns) == ["text", "prediction"] and isinstance(frame["prediction"][7], list)
    assert model.predict({"x": ["好香"], "y": ["差"]}, column="y").columns == ["x", "y", "prediction"]
    scores = model.evaluate([{"text": "好香", "label": [[0, 1, "per"], [1, 2, "ORG"]]}])
    assert [scores["types"][kind]["entities"] for kind in ("PER", "ORG")] == [1, 1] and said(
        scores["warnings"], "'ORG'"
    )


def test_answers_are_found_in_long_contexts_or_declined(answerer):
    rows, model = make_questions(60, seed=1, length=(60, 90), unanswerable=0.3), addnorm.load(answerer)
    metrics = model.evaluate(rows)["metrics"]
    assert metrics["has_answer_f1"] > 0.6 and metrics["no_answer_accuracy"] > 0.9
    for row in model.predict(rows, n_best=5).to_dicts():
        texts = [one["text"] for one in row["top_answers"]]
        assert len(set(texts)) == 5 and texts[0] == row["prediction"]
        assert row["prediction"] == (
            row["context"][row["prediction_start"] : row["prediction_end"]] if texts[0] else ""
        )


def test_answers_on_the_command_line(run, answerer):
    assert "prediction: 好\n" in run("predict", answerer, "--text", "这家店", "--text", "今天的好饭菜送到了").stdout
    assert "prediction: (no answer)" in run("predict", answerer, "--text", "这家店", "--text", " ").stdout
    assert "never answer" in run("inspect", answerer).stdout


def test_questions_on_one_context_stay_on_one_side():
    rows = [row | {"question": question} for row in make_questions(30) for question in ("这家店", "今天", "我们")]
    found = problem_of(rows)
    assert not set(found.train.table.texts("context")) & set(found.valid.table.texts("context"))


@pytest.mark.parametrize("rows", [make_entities(40), make_questions(40, unanswerable=0.2)], ids=["tag", "answer"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, tiny_bert, rows):
    data, given = write_json_lines(tmp_path / "a.jsonl", rows), {**QUICK, "base": tiny_bert, "steps": 8, "dropout": 0.1}
    whole = addnorm.fit(data, validate_every=2, **given)
    with ctrl_c_at(5):
        addnorm.fit(data, out=tmp_path / "m", validate_every=2, **given)
    resumed = addnorm.fit(data, out=tmp_path / "m", resume=True, verbose=False)
    assert resumed.predict(data).equals(whole.predict(data))
    assert resumed.summary.get("types") == whole.summary.get("types")


def test_the_summary_scores_are_those_of_evaluate(tiny_bert):
    valid = pl.DataFrame([row | {"label": json.dumps(row["label"])} for row in make_entities(30, seed=1)])
    model = addnorm.fit(make_entities(200), valid=valid, base=tiny_bert, steps=60, **QUICK)
    scores = model.evaluate(valid)
    assert scores["metrics"]["f1"] > 0 and (scores["metrics"], scores["types"]) == (
        model.summary["metrics"],
        model.summary["types"],
    )


def test_compare_takes_entities(tiny_bert):
    result = addnorm.compare(
        make_entities(120), vary={"lr": [1e-7, 1e-2]}, seeds=2, base=tiny_bert, steps=30, verbose=False
    )
    assert result["metric"] == "f1" and result["variants"][0]["mean"] < result["variants"][1]["mean"]


def test_a_tagger_trains_step_for_step_as_transformers_does(tiny_bert, monkeypatch):
    """The reference is `BertForTokenClassification` with plain AdamW, on the same batches and from the same head."""
    settings = {"layers": 3, "freeze": 1, "dropout": 0, "lr": 1e-3, "head_lr": 1e-3, "precision": "fp32", "steps": 12}
    monkeypatch.setattr(EntityModule, "_span_loss", lambda *_: 0)  # transformers has only the head of tags.
    monkeypatch.setattr(EntityModule, "counts", lambda self, rows: {"tokens": (self._work[rows] - 2).sum()})
    stepper = training_of(make_entities(120), base=tiny_bert, **settings).stepper()
    module, windows = stepper.module, stepper.module.train_encoded
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    theirs = transformers.BertForTokenClassification.from_pretrained(tiny_bert, num_labels=5, **no_dropout).train()
    theirs.classifier.load_state_dict(stepper.network.head.state_dict())
    for part in (theirs.bert.embeddings, theirs.bert.encoder.layer[0]):
        part.requires_grad_(False)
    trained = [parameter for parameter in theirs.parameters() if parameter.requires_grad]
    groups = [{"params": [p for p in trained if p.ndim == ndim], "weight_decay": 0.01 * (ndim - 1)} for ndim in (1, 2)]
    optimizer, losses = torch.optim.AdamW(groups, lr=1e-3), []
    for rows in np.arange(96).reshape(12, 8):
        chosen, pad = module.examples[rows], torch.nn.utils.rnn.pad_sequence
        ids = pad([torch.tensor(windows.ids(window)).long() for window in chosen], True, -1)
        tags = pad([torch.tensor(module._targets[window].tags_T).long() for window in chosen], True, -1)
        loss = theirs(ids.clip(0), attention_mask=ids >= 0, labels=tags.where(tags >= 0, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append((stepper.backward(stepper.passes(rows)), loss.item()))
        stepper.update(1.0)
    np.testing.assert_allclose(*zip(*losses, strict=True), rtol=1e-4)
    torch.testing.assert_close(stepper.network.head.weight, theirs.classifier.weight, atol=1e-4, rtol=0)
