"""`serve --to`."""

import json

import pytest
from conftest import RELEASED, close_records
from fastapi.testclient import TestClient

import addnorm
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.serving.app import Limits, make_app
from addnorm.serving.search import SearchService

MATCHER = RELEASED / "format-7/match"
SAVED = json.loads((MATCHER / "matches.json").read_bytes())


def client_for(model, to, **reading):
    service = SearchService(model, model.search(to, None, reading), 2)
    return TestClient(make_app(service, Limits(body_bytes=9999, rows=9, queue=9, batching=True), None))


@pytest.mark.parametrize("key", ["question", "text"])
def test_the_server_answers_as_similar_does_and_embeds_only_the_questions(monkeypatch, key):
    client, embedded, embed = client_for(addnorm.load(MATCHER / "bundle"), SAVED["to"]), [], EncoderPredictor.embed
    monkeypatch.setattr(EncoderPredictor, "embed", lambda *given: embedded.extend(given[1]) or embed(*given))
    questions = [row["question"] for row in SAVED["rows"]]
    reply = client.post("/predict", json={"rows": [{key: text} for text in [None, *questions]]}).json()
    empty, *records = reply["predictions"]
    expected = [{name: one[name] for name in list(one)[2:]} for one in SAVED["matches"]]
    assert [one for record in records for one in record["matches"]] == close_records(expected)
    assert [one["prediction"] for one in records] == [
        one["match_text"] if one["accepted"] else None for one in expected[::2]
    ]
    assert {one["accepted"] for one in expected[::2]} == {True, False}
    assert empty == {"prediction": None, "matches": []} and embedded == questions
    assert client.get("/openapi.json").json()["components"]["schemas"]["Match"]["required"] == list(expected[0])


def test_any_encoder_searches_and_a_threshold_can_be_given(tiny_bert):
    model, faq = addnorm.load(tiny_bert), {"text": ["汤很咸", None, "面很香"], "^.*$": [1, 2, 3]}
    rows = [{"text": text} for text in ("面很香", "今天", " ", "\ud800")]
    body = {"content": json.dumps({"rows": rows}), "headers": {"content-type": "application/json"}}
    first, second, *_ = (client := client_for(model, faq)).post("/predict", **body).json()["predictions"]
    assert first["matches"][0] == {"match_row": 3, "match_text": "面很香", "score": pytest.approx(1), "match_^.*$": 3}
    assert second["prediction"] is not None
    assert client.post("/predict", json={"rows": rows[2:3]}).json()["predictions"] == [
        {"prediction": None, "matches": []}
    ]
    assert client.post("/predict", json={"rows": rows[:1], "explain": True}).status_code == 422
    strict = client_for(model, faq, threshold=0.9).post("/predict", **body).json()["predictions"]
    assert [one["prediction"] for one in strict] == ["面很香", None, None, None]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("", "with --to FILE"),
        ("--top 3", "Add --to FILE"),
        ("--to a.csv --embeddings", "takes no"),
        ("--to a.csv", "a.csv"),
    ],
)
def test_the_command_refuses_before_it_listens(run, words, advice):
    result = run("serve", MATCHER / "bundle", *words.split())
    assert (result.exit_code, advice in result.stderr) == (2, True), result.stderr
