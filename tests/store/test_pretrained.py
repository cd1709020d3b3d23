"""Hugging Face checkpoints, against transformers."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
import torch
import transformers
from conftest import VOCAB, make_reviews, released, said, save_bert
from safetensors.torch import load_file, save_file

import addnorm
from addnorm import AddnormError
from addnorm.nn import BertClassifier, Packed
from addnorm.store.hf_tokenizer import read_vocab

TEXTS = [
    "送餐太慢了，饭都凉了",
    "The iPhone 15's naïve café—unaffordable!",
    "ＡＢＣ１２３😡𠮷İe\u0301 “好”……\x00\x07\u200b\t[MASK] 3.5元\u2028",
    "\u200b",
    "好吃 " * 15,
]


def assert_parity(name):
    bert, tokenizer = addnorm.load_bert(name)
    reference = transformers.BertModel.from_pretrained(name).eval()
    for sides in ([TEXTS], [TEXTS, TEXTS[::-1]]):
        theirs = transformers.AutoTokenizer.from_pretrained(name)(
            *sides, padding=True, truncation=True, max_length=60, return_tensors="pt"
        )
        real, ours = theirs.attention_mask.bool(), tokenizer.encode(*sides, max_length=60)
        rows = range(len(TEXTS))
        batch = Packed.of(map(ours.ids, rows), map(ours.segments, rows))
        assert batch.ids.tolist() == theirs.input_ids[real].tolist()
        assert batch.segments.tolist() == theirs.token_type_ids[real].tolist()
        with torch.no_grad():
            expected = reference(**theirs)
            torch.testing.assert_close(bert(batch), expected.last_hidden_state[real], atol=1e-4, rtol=0)
            torch.testing.assert_close(bert.pooled(batch), expected.pooler_output, atol=1e-4, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-chinese", "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"]
)
def test_released_checkpoints_agree_with_transformers(name):
    released(name)
    assert_parity(name)


@pytest.mark.hub
def test_the_chinese_vocabulary_keeps_its_line_separators():
    vocab = read_vocab(released("google-bert/bert-base-chinese"))
    assert (len(vocab), vocab["\u2028"], vocab["##\u2028"]) == (21128, 343, 13502)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(transformers.BertForPreTraining, {}), (transformers.BertModel, {"hidden_act": "relu", "layer_norm_eps": 1e-2})],
)
def test_a_folder_agrees_with_transformers(tmp_path, kind, changes):
    assert_parity(save_bert(tmp_path, kind, **changes))


def test_added_tokens_and_shards_agree_with_transformers(tiny_bert, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    tokenizer.add_tokens(["送餐", "😡"])
    tokenizer.save_pretrained(tmp_path)
    transformers.BertModel.from_pretrained(tiny_bert).save_pretrained(tmp_path, max_shard_size="30KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert_parity(tmp_path)


def test_gradients_agree_with_transformers(tiny_bert):
    theirs = transformers.BertForSequenceClassification.from_pretrained(tiny_bert, num_labels=3).eval()
    ours = BertClassifier(addnorm.load_bert(tiny_bert)[0], 3).eval()
    ours.head.load_state_dict(theirs.classifier.state_dict())
    batch = transformers.AutoTokenizer.from_pretrained(tiny_bert)(TEXTS, padding=True, return_tensors="pt")
    labels = torch.tensor([0, 1, 2, 1, 0])
    theirs(**batch, labels=labels).loss.backward()
    logits = ours(Packed.from_padded(batch.input_ids, batch.attention_mask, batch.token_type_ids))
    torch.nn.functional.cross_entropy(logits, labels).backward()
    expected = theirs.bert.embeddings.word_embeddings.weight.grad
    torch.testing.assert_close(ours.bert.embeddings.tokens.weight.grad, expected, atol=1e-7, rtol=1e-3)


@pytest.fixture
def copy(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "base")


def edit_weights(folder, change):
    save_file(change({k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}), folder / "edited")
    (folder / "edited").replace(folder / "model.safetensors")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def test_old_weight_names_load(tiny_bert, copy):
    def old(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    edit_weights(copy, lambda w: {old(k): v for k, v in w.items()} | {"embeddings.position_ids": torch.arange(64)})
    torch.testing.assert_close(addnorm.load_bert(copy)[0].state_dict(), addnorm.load_bert(tiny_bert)[0].state_dict())


def test_a_missing_pooler_is_told(copy, notices):
    edit_weights(copy, lambda w: {k: v for k, v in w.items() if "pooler" not in k})
    assert addnorm.load_bert(copy)[0].pooler.weight.std() > 0
    assert said(notices, "no pooler")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_config(f, model_type="deberta-v2"), "is a deberta-v2 model"),
        (lambda f: edit_config(f, position_embedding_type="relative_key"), "relative_key"),
        (lambda f: edit_config(f, hidden_act="gelu_new"), "gelu_new"),
        (lambda f: edit_config(f, vocab_size=10), f"{len(VOCAB)} tokens but only 10"),
        (lambda f: edit_config(f, intermediate_size=41), "do not fit the network"),
        (lambda f: edit_weights(f, lambda w: {k: v for k, v in w.items() if "1.output" not in k}), "layer.1.output"),
        (lambda f: (f / "model.safetensors").unlink(), "neither model.safetensors nor pytorch_model.bin"),
        (lambda f: (f / "model.safetensors").write_bytes(b"oops"), "damaged"),
        (lambda f: (f / "config.json").write_text("{"), "damaged"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "vocab.txt").unlink(), "vocab.txt"),
        (shutil.rmtree, "no folder"),
    ],
)
def test_unusable_checkpoints_are_refused_by_name(copy, damage, message):
    damage(copy)
    with pytest.raises(AddnormError, match=message):
        addnorm.load_bert(copy)


def test_our_own_model_serves_as_a_base_and_gets_a_new_head_for_another_task(reviews_model, notices):
    old, rows = addnorm.load(reviews_model).network, make_reviews(60).with_columns(label=pl.int_range(60) / 7)
    new = addnorm.fit(rows, "label", base=reviews_model, freeze=3, steps=1, verbose=False).network
    torch.testing.assert_close(new.bert.encoder.state_dict(), old.bert.encoder.state_dict())
    assert not torch.allclose(new.head.weight, old.head.weight, atol=0.02)
    assert said(notices, "head is left out")


@pytest.mark.parametrize(
    ("status", "advice"),
    [(403, ("HF_ENDPOINT", "local folder")), (404, ("has no config.json", "Check the name"))],
    ids=["refused", "a mirror's bare 404"],
)
def test_a_failed_download_says_what_to_do(tmp_path, status, advice):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

        do_GET = do_HEAD

    make_reviews(60).write_csv(tmp_path / "reviews.csv")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        words = [sys.executable, "-m", "addnorm", "fit", "reviews.csv", "--target", "label", "--out", "m"]
        result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        server.shutdown()
    assert result.returncode == 2
    assert all(part in result.stderr for part in ("bert-base-chinese", *advice))
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("m*"))
