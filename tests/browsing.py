"""Opening and using the try-it page in a real browser."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect

import addnorm
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import Service


@contextmanager
def opened(page, service, width=390, token=None, **limits):
    """Serve from a thread, so that a test can hold the model up, and open the page. Yield the server."""
    service = service if isinstance(service, Service) else Service(addnorm.load(service))
    app = make_app(service, Limits(**{"body_bytes": 5000, "rows": 9, "queue": 9, "batching": True} | limits), token)
    server, complaints = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            page.set_viewport_size({"width": width, "height": 700})
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            page.wait_for_selector("form:visible")
            yield server
        finally:
            server.should_exit = True
            thread.join()
    assert complaints == []


def predict(page, cells=None):
    for name, cell in (cells or {}).items():
        page.get_by_label(name, exact=True).fill(cell)
    page.click("#predict")
    expect(page.locator("#predict")).to_be_enabled()
    return page.inner_text("#result")
