"""Requests that overlap. Each test holds one up at a known point, so that none depends on timing."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
import torch
from conftest import RELEASED, close_records
from fastapi.testclient import TestClient

import addnorm
from addnorm.core.onednn import using_onednn
from addnorm.core.progress import Stopped, progress_bar, stopping_when
from addnorm.serving.app import Limits, make_app
from addnorm.serving.batcher import Batcher, QueueFull
from addnorm.serving.service import PredictRequest, Service

PATIENCE = 30  # The seconds after which a test that would hang fails.
LIMITS = Limits(body_bytes=1_000_000, rows=1000, queue=1, batching=True)
TEXT = "format-6/text-cascade"


@cache
def served(name):
    """Return the service of a released model, and some rows for it."""
    rows = json.loads((RELEASED / name / "expected.json").read_bytes())["rows"]
    service = Service(addnorm.load(RELEASED / name))
    return service, [{column: row[column] for column in service.columns} for row in rows]


class Hold:
    """Wraps a function so that its first call waits for `release`. `outcomes` gets what each call returns or raises."""

    def __init__(self, function):
        self.function, self.outcomes = function, []
        self.reached, self.release = threading.Event(), threading.Event()

    def __call__(self, *arguments):
        if not self.reached.is_set():
            self.reached.set()
            assert self.release.wait(PATIENCE)
        try:
            self.outcomes.append(self.function(*arguments))
        except Stopped as stop:
            self.outcomes.append(stop)
            raise
        return self.outcomes[-1]

    @contextmanager
    def during(self, action):
        """Run the action on a thread, and the block while it is held. Yield the action's future."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(action)
            try:
                assert self.reached.wait(PATIENCE)
                yield future
                assert not future.done()
            finally:
                self.release.set()


def body_of(kind):
    ((column, text),) = served(TEXT)[1][0].items()
    count, repeats = {"rows": (1000, 1), "some rows": (30, 1), "document": (1, 40_000 // len(text))}.get(kind, (1, 1))
    return {"rows": [{column: text * repeats}] * count, "explain": kind == "explain"}


@pytest.mark.parametrize(
    ("held", "other"),
    [
        *[(large, "small") for large in ("rows", "document", "explain")],
        *[("rows", medium) for medium in ("some rows", "explain")],
        ("small", "rows"),
    ],
)
def test_a_request_is_answered_while_one_of_another_size_is_not(monkeypatch, held, other):
    service, _ = served(TEXT)
    monkeypatch.setattr(service, "answer", hold := Hold(service.answer))
    with TestClient(make_app(service, LIMITS, None)) as client:
        with hold.during(lambda: client.post("/predict", json=body_of(held))) as first:
            second = client.post("/predict", json=body_of(other))
        counts = [len(reply.json()["predictions"]) for reply in (first.result(), second)]
    assert counts == [len(body_of(kind)["rows"]) for kind in (held, other)]


def test_large_requests_that_fill_their_queue_leave_room_for_small_ones(monkeypatch):
    service, _ = served(TEXT)
    monkeypatch.setattr(service, "answer", hold := Hold(service.answer))
    with TestClient(make_app(service, LIMITS, None)) as client, ThreadPoolExecutor(2) as pool:

        def ask(kind):
            return client.post("/predict", json=body_of(kind)).status_code

        with hold.during(lambda: ask("some rows")):
            more = [pool.submit(ask, "some rows") for _ in range(2)]
            assert next(as_completed(more, PATIENCE)).result() == 429
            assert ask("small") == 200
        assert sorted(one.result() for one in more) == [200, 429]


@pytest.mark.parametrize("explain", [None, True])
def test_a_request_that_runs_in_the_middle_of_an_explanation_changes_neither_reply(explain):
    service, rows = served(TEXT)
    first, second = PredictRequest(rows[:2], "full", True), PredictRequest(rows[2:3], "full", explain)
    alone = service.answer([first]) + service.answer([second])
    hold, layer = Hold(lambda: None), service.model.network.bert.encoder.layers[0].attention.out
    with (
        layer.register_forward_hook(lambda *_: hold() if torch.is_grad_enabled() else None),
        hold.during(lambda: service.answer([first])) as held,
    ):
        passing = service.answer([second])
    assert held.result() + passing == alone and not any(isinstance(reply, Exception) for reply in alone)


@pytest.mark.parametrize("found", [True, False])
def test_onednn_stays_on_for_int8_whichever_block_ends_first(monkeypatch, found):
    monkeypatch.setattr(onednn := torch.backends.mkldnn, "enabled", found)
    states = []
    with ExitStack() as early, ExitStack() as int8, ExitStack() as late:
        for stack, choice in [(early, False), (int8, True), (late, False)]:
            stack.enter_context(using_onednn(choice))
            states.append(onednn.enabled)
        for stack in (early, int8, late):
            stack.close()
            states.append(onednn.enabled)
    assert states == [False, True, True, True, False, found]


def test_explaining_a_few_deletions_at_a_time_gives_the_same_words(monkeypatch):
    service, rows = served(TEXT)
    whole = service.model.predict(rows[:2], explain=True).to_dicts()
    monkeypatch.setattr("addnorm.analysis.word_effects._CHUNK_CHARACTERS", 30)
    assert service.model.predict(rows[:2], explain=True).to_dicts() == close_records(whole)


@pytest.mark.parametrize("name", [TEXT, "format-6/bundle", "format-5/tag", "format-3/translate"])
def test_every_kind_of_network_can_be_stopped(name):
    service, rows = served(name)
    with pytest.raises(Stopped), stopping_when(lambda: True):
        service.answer([PredictRequest(rows[:1], "full" if service.has_efforts else None)])


def test_the_work_for_a_client_that_has_disconnected_stops(monkeypatch):
    service, rows = served(TEXT)
    monkeypatch.setattr(service, "answer", hold := Hold(service.answer))
    app, statuses = make_app(service, LIMITS, None), []

    async def ask(*, leaves):
        headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b"", "headers": headers}
        unread = [{"type": "http.request", "body": json.dumps({"rows": rows[:1], "effort": "full"}).encode()}]

        async def receive():
            if unread:
                return unread.pop()
            await (asyncio.to_thread(hold.reached.wait, PATIENCE) if leaves else asyncio.Event().wait())
            return {"type": "http.disconnect"}

        async def send(message):
            statuses.extend(filter(None, [message.get("status")]))

        await app(scope, receive, send)

    async def leave_and_ask_again():
        await ask(leaves=True)
        hold.release.set()
        await ask(leaves=False)

    asyncio.run(leave_and_ask_again())
    assert statuses == [499, 200] and [type(one) for one in hold.outcomes] == [Stopped, list]


def test_a_cancelled_request_frees_its_place_and_stops_no_other_in_its_batch():
    def answer(requests):
        with progress_bar("predicting", 1, "rows") as tick:
            tick(1)
        return [request.rows[0] for request in requests]

    async def ask():
        batcher = Batcher(hold, 256, 2)
        running = [batcher.submit(PredictRequest([name])) for name in "ab"]
        await asyncio.to_thread(hold.reached.wait, PATIENCE)
        waiting = [batcher.submit(PredictRequest([name])) for name in "cd"]
        with pytest.raises(QueueFull):
            batcher.submit(PredictRequest(["e"]))
        running[0].cancel()
        waiting[0].cancel()
        await asyncio.sleep(0)
        last = batcher.submit(PredictRequest(["f"]))
        hold.release.set()
        return await asyncio.wait_for(asyncio.gather(running[1], waiting[1], last), PATIENCE)

    hold = Hold(answer)
    assert asyncio.run(ask()) == ["b", "d", "f"] and hold.outcomes == [["a", "b"], ["d", "f"]]


def test_the_network_has_run_before_the_first_request_even_at_low_effort():
    model, passes = addnorm.load(RELEASED / TEXT), []
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: passes.append(module)):
        Service(model, effort="low")
    assert model.network in passes
