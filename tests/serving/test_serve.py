"""The server, in this process and as a real one on loopback."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
import transformers
from conftest import RELEASED, close_records, make_homes, make_reviews, said, save_bert, serving
from fastapi.testclient import TestClient
from hypothesis import example, given, settings
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.serving.access import Access
from addnorm.serving.app import Limits, make_app
from addnorm.serving.batcher import Batcher
from addnorm.serving.service import PredictRequest, Service

FOLDERS = sorted(path.parent for path in RELEASED.glob("*/*/expected.json"))
FOLDERS = [folder for folder in FOLDERS if folder.name != "estimators"]
HOME = {"area": 80, "age": 3, "city": "杭州"}


def app_for(service, token=None, **limits):
    usual = {"body_bytes": 20_000, "rows": 50, "queue": 64, "batching": True}
    return make_app(service, Limits(**usual | limits), token)


def parsed(reply):
    """Return a reply of `Service.answer` as a client reads it, or an error's text."""
    if isinstance(reply, AddnormError):
        return str(reply)
    return reply | {"predictions": list(map(json.loads, reply["predictions"]))}


@pytest.fixture(scope="module")
def homes(homes_model):
    with TestClient(app_for(Service(addnorm.load(homes_model)))) as client:
        yield client


@pytest.fixture(scope="module")
def dated():
    rows = make_homes(80).to_dicts()
    for place, row in enumerate(rows):
        row |= {"area": f"{row['area']}".replace(".", ","), "sold": f"{13 + place % 15}/{1 + place % 12}/2020"}
    return Service(addnorm.fit(rows, "price", steps=5, hidden=[8], verbose=False))


@pytest.mark.parametrize("folder", [f for f in FOLDERS if "unfinished" not in f.name], ids=lambda path: path.name)
def test_every_task_is_served_as_it_predicts_and_as_its_schema_says(folder):
    saved, model = json.loads((folder / "expected.json").read_bytes()), addnorm.load(folder)
    client = TestClient(app_for(Service(model)))
    reply, schemas = client.post("/predict", json={"rows": saved["rows"]}), client.get("/openapi.json").json()
    added = schemas["components"]["schemas"]["Prediction"]["required"]
    assert added[0] == "prediction" and schemas["components"]["schemas"]["Row"]["required"] == list(model.columns)
    expected = model.predict(saved["rows"]).select(added).to_dicts()
    assert reply.json()["predictions"] == close_records(expected)


def test_a_bert_with_no_head_serves_embeddings_and_a_hub_classifier_takes_pairs(tmp_path):
    model = addnorm.load(save_bert(tmp_path / "a", transformers.BertModel))
    reply = parsed(Service(model).answer([PredictRequest([{"text": "好香"}])])[0])
    assert reply["predictions"] == close_records([{"prediction": model.embed(["好香"])[0].tolist()}])
    model = addnorm.load(save_bert(tmp_path / "b", transformers.BertForSequenceClassification))
    reply = TestClient(app_for(Service(model))).post("/predict", json={"rows": [{"text": "好", "text_pair": "差"}]})
    assert reply.json()["predictions"][0]["confidence"] == pytest.approx(model.predict([("好", "差")])["confidence"][0])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b'{"rows": [', 422, "not whole JSON"),
        (b"\xff\xfe{", 400, "parsing"),
        (b"[" * 5000, 400, "parsing"),
        (b"[]", 422, '{"rows"'),
        (b'{"rows": [{"area": 1, "age": 2}]}', 422, "rows.0.city: Field required"),
        (b'{"rows": [{"area": [NaN], "age": 2, "city": "a"}]}', 422, "rows.0.area"),
        (json.dumps({"rows": [HOME] * 51}).encode(), 422, "at most 50"),
        (b" " * 20_001, 413, "20,000 bytes"),
        (iter([b" " * 15_000] * 2), 413, "20,000 bytes"),
    ],
    ids=lambda value: str(value)[:20] if not hasattr(value, "__next__") else "chunked",
)
def test_a_bad_request_says_why(homes, body, status, message):
    reply = homes.post("/predict", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


def test_no_rows_and_odd_values_get_finite_answers(homes):
    assert homes.post("/predict", json={"rows": []}).json() == {"predictions": [], "warnings": []}
    body = b'{"rows": [{"area": NaN, "age": 1e999, "city": "\\ud800"}, {"area": 1%s, "age": "", "city": 1}]}' % (
        b"0" * 400
    )
    reply = homes.post("/predict", content=body, headers={"content-type": "application/json"}).json()
    assert [1e5 < one["prediction"] < 1e8 for one in reply["predictions"]] == [True, True]
    assert said(reply["warnings"], "'area'", "median")


CELLS = {
    "area": [1.5, 80, "1,5", "1.234,5", "1.500", "80平米", "8万", "n/a", None],
    "age": [3, "3", "3%"],
    "city": ["杭州", "拉萨", 7, 7.5, True, None],
    "sold": ["01/02/2020", "02/25/2020", "25/02/2020", "2020-03-04", "2020年3月", "43900", 43900, 20200304, "x", None],
}
ROW = st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()})
USUAL = {"area": 80, "age": 3, "city": "杭州", "sold": "2020-03-04"}
ONE_ODD = [USUAL | {name: cell} for name, cells in CELLS.items() for cell in cells]


@settings(max_examples=20)
@given(st.lists(st.lists(ROW | st.sampled_from(ONE_ODD), min_size=1, max_size=2), min_size=2, max_size=5))
@example([[USUAL | {"sold": "01/02/2020"}], [USUAL | {"sold": "02/25/2020"}]])
@example([[USUAL | {"area": "1.500"}], [USUAL | {"area": "80.5"}]])
@example([[USUAL], [USUAL | {"city": "拉萨"}, USUAL]])
def test_a_request_gets_the_answer_and_the_notes_that_it_would_alone(dated, requests):
    requests = list(map(PredictRequest, requests))
    together, alone = dated.answer(requests), [dated.answer([one])[0] for one in requests]
    assert list(map(parsed, together)) == close_records(list(map(parsed, alone)))


def test_one_requests_error_reaches_no_other(pretrained):
    requests = [PredictRequest([{"text": text}]) for text in ("一[MASK]丂", "一丁")]
    good, bad = map(parsed, Service(addnorm.load(pretrained)).answer(requests))
    assert good == {"predictions": [{"prediction": "一丁丂"}], "warnings": []} and "[MASK]" in bad


def test_a_chinese_locale_changes_no_reply_and_the_page_follows_the_browser(pretrained, monkeypatch):
    monkeypatch.setenv("LC_MESSAGES", "zh_CN.UTF-8")
    client, body = TestClient(app_for(Service(addnorm.load(pretrained)))), {"rows": [{"text": "一丁"}]}
    assert client.post("/predict", json=body).json()["error"].startswith("This model has no labels")
    for language, start in [("en", "This model has no labels"), ("zh-CN", "本模型不预测标签")]:
        assert client.post("/try", json=body, headers={"accept-language": language}).json()["error"].startswith(start)


@pytest.mark.parametrize(("batch_rows", "passes"), [(256, [5]), (2, [2, 2, 1]), (1, [1] * 5)])
def test_waiting_requests_share_a_pass(batch_rows, passes):
    seen = []

    def answer(requests):
        seen.append(len(requests))
        return [one.rows[0] for one in requests]

    async def ask():
        batcher = Batcher(answer, batch_rows, 9)
        return await asyncio.gather(*(batcher.submit(PredictRequest([{"n": n}])) for n in range(5)))

    assert asyncio.run(ask()) == [{"n": n} for n in range(5)] and seen == passes


def test_a_full_queue_is_refused_and_the_rest_are_answered(homes_model):
    service, busy, free = Service(addnorm.load(homes_model)), threading.Event(), threading.Event()
    answer = service.answer
    service.answer = lambda requests: (busy.set(), free.wait(30), answer(requests))[2]

    def ask():
        status = client.post("/predict", json={"rows": [HOME]}).status_code
        if status == 429:
            free.set()
        return status

    with TestClient(app_for(service, queue=1)) as client, ThreadPoolExecutor(3) as pool:
        first = pool.submit(ask)
        assert busy.wait(30) and client.get("/health").status_code == 200
        assert sorted(one.result() for one in [first, pool.submit(ask), pool.submit(ask)]) == [200, 200, 429]


def test_the_token_guards_all_that_tells_of_the_model(homes_model):
    client = TestClient(app_for(Service(addnorm.load(homes_model)), "s3cret"))
    for header, status in [
        ("", 401),
        ("Bearer s3cre", 401),
        ("Basic s3cret", 401),
        (b"Bearer \xff", 401),
        ("bearer s3cret", 200),
    ]:
        headers = {"authorization": header}
        assert client.post("/predict", json={"rows": [HOME]}, headers=headers).status_code == status
        assert client.get("/openapi.json", headers=headers).status_code == status
    assert client.get("/health").json() == {"status": "ready"} and "杭州" not in client.get("/").text


@pytest.mark.parametrize("token", ["", " ", "\t\n"])
def test_an_empty_token_is_refused(run, homes_model, monkeypatch, token):
    results = [run("serve", "no-model", "--token", token)]
    monkeypatch.setenv("ADDNORM_TOKEN", token)
    results.append(run("serve", "no-model"))
    assert [(one.exit_code, "token is empty" in one.stderr) for one in results] == [(2, True)] * 2
    with pytest.raises(addnorm.AddnormError, match="token is empty"):
        app_for(Service(addnorm.load(homes_model)), token)


def test_only_this_machines_names_are_answered(homes):
    own = ["localhost", "LOCALHOST.:8000", "127.0.0.1:9", "127.8.0.1", "[::1]:8000", "[::ffff:127.0.0.1]"]
    others = ["a.example", "localhost.a.example", "127.0.0.1.a.example", "a.example@localhost", "0.0.0.0", "[::1", ""]
    for path in ("/", "/health", "/openapi.json"):
        statuses = [homes.get(path, headers={"host": name}).status_code for name in own + others]
        assert statuses == [200] * len(own) + [403] * len(others)
    refused = homes.post("/predict", json={"rows": [HOME]}, headers={"host": "a.example"})
    assert refused.status_code == 403 and "--allow-host" in refused.json()["error"]


def test_an_app_without_a_token_answers_only_on_loopback(homes):
    outside = TestClient(homes.app, base_url="http://192.0.2.1")  # This opens no socket.
    assert outside.get("/openapi.json", headers={"host": "localhost"}).status_code == 403


def test_every_address_but_loopback_gets_a_new_token():
    tokens = [Access.on(one, one, None, []).token for one in ("127.0.0.1", "::1", "0.0.0.0", "::", "192.0.2.1")]
    assert tokens[:2] == [None, None] and len({token for token in tokens[2:] if len(token) >= 32}) == 3
    assert Access.on("::", "::", "mine", []).token == "mine"
    with pytest.raises(addnorm.AddnormError, match="not a host name"):
        Access.on("::1", "::1", None, ["https://a.example/"])


def test_a_real_server_on_loopback_answers_to_its_proxys_name(homes_model, monkeypatch):
    monkeypatch.setenv("ADDNORM_TOKEN", "s3cret")
    with serving(homes_model, "--allow-host", "Proxy.example") as (_, url):
        for name, token, status in [("proxy", "s3cret", 200), ("proxy", "x", 401), ("other", "s3cret", 403)]:
            headers = {"host": f"{name}.example:443", "authorization": f"Bearer {token}"}
            assert httpx.get(f"{url}/openapi.json", headers=headers, trust_env=False).status_code == status


def test_a_real_server_on_every_address_prints_the_token_that_it_requires(homes_model):
    words = [sys.executable, "-m", "addnorm", "serve", homes_model, "--host", "0.0.0.0", "--port", "0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            ready = json.loads(process.stdout.readline())
            url = f"http://127.0.0.1:{urlsplit(ready['url']).port}/predict"
            for token, status in [("x", 401), (ready["token"], 200)]:
                headers = {"host": "any.example", "authorization": f"Bearer {token}"}
                assert httpx.post(url, json={"rows": [HOME]}, headers=headers, trust_env=False).status_code == status
        finally:
            process.kill()


def test_a_real_server_keeps_16_clients_apart_and_finishes_after_sigterm(run, reviews_model):
    texts = [text * (1 + place % 7) for place, text in enumerate(make_reviews(96, seed=1)["review"])]
    expected = addnorm.load(reviews_model).predict(texts).drop("review").to_dicts()
    with serving(reviews_model) as (process, url), httpx.Client(base_url=url, trust_env=False) as client:
        address = urlsplit(url).hostname, urlsplit(url).port
        assert address[0] == "127.0.0.1"
        with ThreadPoolExecutor(16) as pool:
            replies = list(pool.map(lambda t: client.post("/predict", json={"rows": [{"review": t}]}).json(), texts))
        assert [reply["predictions"][0] for reply in replies] == close_records(expected)
        assert [bool(reply["warnings"]) for reply in replies] == [len(text) > 62 for text in texts]
        assert "Choose another --host or --port" in run("serve", reviews_model, "--port", address[1]).stderr

        body = json.dumps({"rows": [{"review": texts[0]}]}).encode()
        with socket.create_connection(address) as slow:
            head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
            slow.sendall(f"{head}\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in slow.recv(999)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while client.get("/health"):
                    pass
            slow.sendall(body)
            assert b"200 OK" in slow.recv(999)
        assert process.wait(30) == 0
