"""Downloading from a mock hub on loopback, which records the token that each request carries."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from encoders import as_sentence_encoder, save_encoder
from huggingface_hub import constants

import addnorm
from addnorm.store.repository import Repository

TOKEN, TRUSTED = "hf_made_up", "ADDNORM_TRUSTED_HF_ENDPOINT"


class Mirror(BaseHTTPRequestHandler):
    """Redirects each file once within the server, and the weights once more, to `storage`."""

    def do_HEAD(self):
        server = self.server
        server.tokens.add(self.headers["authorization"])
        file = server.folder / self.path.partition("/main/")[2]
        content, headers = file.read_bytes() if file.is_file() else b"", {"X-Repo-Commit": "a" * 40}
        status, etag = 200, hashlib.sha256(content).hexdigest()
        if "private" in self.path or not content:
            status, headers = 401 if "private" in self.path else 404, {}
        elif not self.path.startswith("/moved"):
            status, headers = 307, {"Location": f"/moved{self.path}"}
        elif file.suffix == ".safetensors" and server.storage:
            status, headers["Location"] = 302, server.storage.url + self.path
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(content)}
        content = content if status == 200 else b""
        self.send_response(status)
        for name, value in {**headers, "ETag": etag, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = save_encoder(tmp_path / "encoder", "bert", transformers.AutoModel)
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as hub, ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as storage:
        for server, other in ((hub, storage), (storage, None)):
            server.folder, server.storage, server.tokens = folder, other, set()
            server.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hub")}
        for name, value in {**settings, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": False}.items():
            monkeypatch.setattr(constants, name, value)  # The library reads its environment variables at import.
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.delenv(TRUSTED, raising=False)
        yield hub
        hub.shutdown()
        storage.shutdown()


@pytest.mark.parametrize("trusted", ["", "1", "https://another.example"])
def test_a_mirror_gets_no_token(mirror, monkeypatch, trusted):
    monkeypatch.setenv(TRUSTED, trusted)
    addnorm.load("owner/encoder")
    with pytest.raises(addnorm.AddnormError, match=TRUSTED):
        addnorm.load("owner/private")
    assert mirror.tokens == mirror.storage.tokens == {None}


def test_a_trusted_mirror_gets_the_token_and_its_storage_does_not(mirror, monkeypatch):
    monkeypatch.setenv(TRUSTED, mirror.url + "/")
    addnorm.load("owner/encoder")
    assert f"Bearer {TOKEN}" in mirror.tokens and mirror.storage.tokens == {None}


@pytest.mark.parametrize(
    ("endpoint", "is_sent"),
    [
        ("https://huggingface.co", True),
        ("http://huggingface.co", False),
        ("https://huggingface.co.a.example", False),
        ("https://huggingface.co@a.example", False),
    ],
)
def test_only_the_hub_itself_over_https_gets_the_token_unasked(mirror, monkeypatch, endpoint, is_sent):
    def download(_, file, token):
        tokens.append(huggingface_hub.utils.get_token_to_send(token))
        return file

    tokens = []
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    Repository("owner/encoder").first("config.json")
    assert tokens == [TOKEN if is_sent else None]


def test_a_sentence_encoder_whose_config_names_a_masked_lm_keeps_its_pooling(mirror):
    folder = as_sentence_encoder(mirror.folder, {"pooling_mode": "cls"}, "Normalize")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(["很好"], return_tensors="pt")
    state = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state[:, 0].detach()
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["BertForMaskedLM"]}))
    found = addnorm.load("owner/encoder").embed(["很好"])
    np.testing.assert_allclose(found, torch.nn.functional.normalize(state), atol=1e-5)
