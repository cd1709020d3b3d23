import json
import os
import shutil
import signal
import string
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from hypothesis import settings
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import addnorm
from addnorm.cli.main import app
from addnorm.core.config import Settings
from addnorm.core.notices import collect
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.methods.cascade.method import CascadeMethod
from addnorm.methods.mlp.training import EnsembleModule
from addnorm.pipeline.attempt import hardware_for
from addnorm.pipeline.choose import choose, make_source
from addnorm.pipeline.source import read_training_table
from addnorm.store.migrations.sentences import SENTENCE_KEYS
from addnorm.store.repository import Repository
from addnorm.train.run import Run
from addnorm.train.schedule import full_recipe
from addnorm.train.step import Stepper

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")
transformers.logging.set_verbosity_error()
torch.set_num_threads(1)  # The networks here are too small to gain from more.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("ADDNORM_LANG", None)
os.environ.pop("LC_ALL", None)
os.environ["LC_MESSAGES"] = "C"  # Messages are in English, whatever the locale.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each new process would compile the whole package again.

RELEASED = Path(__file__).parent / "released"
GOOD, BAD, FILLER = "好香快棒", "差慢冷咸", "今天的饭菜送到了我们吃很还是这家店面汤"
HOSTILE = '</script><img src="x">{{7}}$a$'
VOCAB = ["[PAD]", "，", "[UNK]", "[MASK]", "[SEP]", "[CLS]", *GOOD, *BAD, *FILLER, *string.ascii_lowercase]
VOCAB += [*string.digits, *("##" + letter for letter in string.ascii_lowercase + string.digits)]


def save_bert(folder, kind=transformers.BertForPreTraining, **changes):
    """A small random BERT written by transformers. Its sizes all differ, which exposes swapped axes."""
    shape = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 40}
    config = transformers.BertConfig(
        **{"vocab_size": len(VOCAB) + 3, "max_position_embeddings": 64, **shape, **changes}
    )
    torch.manual_seed(0)
    network = kind(config)
    with torch.no_grad():
        for parameter in network.parameters():  # Biases and norms start as constants, which would hide a mix-up.
            parameter.add_(0.05 * torch.randn_like(parameter))
    network.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCAB) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    return folder


def make_reviews(rows, seed=0):
    """One character in each text decides its label."""
    rng = np.random.default_rng(seed)
    labels, texts = rng.choice(["好评", "差评"], rows), []
    for label in labels:
        characters = list(rng.choice(list(FILLER), rng.integers(5, 14)))
        characters.insert(rng.integers(len(characters)), rng.choice(list(GOOD if label == "好评" else BAD)))
        texts.append("".join(characters))
    return pl.DataFrame({"label": labels.tolist(), "review": texts})


def make_homes(rows, seed=0):
    """The price bends with the age, so a linear model falls short."""
    rng = np.random.default_rng(seed)
    area, age, city = rng.uniform(30, 150, rows).round(1), rng.integers(0, 40, rows), rng.integers(0, 3, rows)
    price = 1e6 + 4000 * area + 600 * (age - 20.0) ** 2 + 90_000 * city + rng.normal(0, 5000, rows)
    cities = np.array(["杭州", "北京", "上海"])[city].tolist()
    return pl.DataFrame({"area": area, "age": age, "city": cities, "price": price.round()})


def make_documents(count, seed=0, sentences=(3, 9)):
    """Each document keeps to a few characters, and runs through them in order: both objectives can be learnt."""
    rng, documents = np.random.default_rng(seed), []
    for _ in range(count):
        start = rng.integers(0, 12) * 5
        ring = [chr(0x4E00 + start + place % 5) for place in range(30)]
        lengths = rng.integers(4, 12, rng.integers(*sentences))
        documents.append(["".join(ring[(first := rng.integers(5)) : first + length]) + "。" for length in lengths])
    return documents


def make_pairs(rows, seed=0):
    """Spelt-out digits. The English has a capital, spaces and a full stop to get right."""
    rng, words = np.random.default_rng(seed), ["zero", "one", "two", "three", "four", "five", "six", "seven"]
    numbers = [rng.permutation(8)[: rng.integers(3, 7)] for _ in range(rows)]
    zh = ["".join("零一二三四五六七"[digit] for digit in digits) + "。" for digits in numbers]
    return pl.DataFrame(
        {"zh": zh, "en": ["Say " + " ".join(words[digit] for digit in digits) + "." for digits in numbers]}
    )


def write_corpus(path, documents):
    path.write_text("\n\n".join("\n".join(lines) for lines in documents) + "\n", encoding="utf-8")
    return path


def review_documents(count):
    """Text in the vocabulary of `save_bert`."""
    return np.array(make_reviews(4 * count)["review"].to_list()).reshape(count, 4).tolist()


def chosen(data, *, corpus=False, **given):
    """The problem and the method, as `inspect` has them."""
    settings = Settings.of(given)
    return choose(make_source(data, None if corpus else read_training_table(data, settings), None, settings, True))


def problem_of(data, **given):
    return chosen(data, **given)[0]


class Training(NamedTuple):
    """A problem, and the method that trains its network, with every helper model fitted."""

    problem: object
    method: object
    hardware: object
    ngrams: object = None

    @property
    def module(self):
        return self.method.module(self.problem, self.hardware)

    def network(self):
        return self.method.start_network(self.problem, self.module)

    def stepper(self):
        recipe = full_recipe(size := (module := self.module).size, self.method.defaults(size), self.method.options)
        return Stepper(self.network().train(), module, recipe)


def training_of(data, **given):
    problem, method = chosen(data, **given)
    method, run = method.set_up(problem), Run(hardware_for(method, problem.settings))
    if isinstance(method, CascadeMethod):
        method = replace(method, inner=method.inner.with_helpers(problem, run)).with_ngrams(problem, run)
        return Training(problem, method.inner, run.hardware, method.ngrams)
    return Training(problem, method, run.hardware)


def labelled_rows_of(model, data):
    return model.rows.rows_to_check(data, {})


def untranslated(value, key=""):
    """The sentences in a summary or in findings that have no Chinese."""
    if isinstance(value, dict):
        return [text for name, part in value.items() for text in untranslated(part, name)]
    if isinstance(value, list):
        return [text for part in value for text in untranslated(part, key)]
    return [value] * (key in SENTENCE_KEYS and type(value) is str)


@contextmanager
def ctrl_c_at(stop):
    """Press Ctrl-C as this step begins, and expect the block to be interrupted."""
    passes = Stepper.passes

    def interrupted(self, rows, step):
        is_component = isinstance(self.module, EnsembleModule) and self.module.folds is not None
        if step == stop and not is_component:
            signal.raise_signal(signal.SIGINT)
        return passes(self, rows, step)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "passes", interrupted)
        yield


def released(name):
    """Away from CI, a machine that cannot reach the hub skips the test."""
    try:
        return Repository(name).first("vocab.txt")
    except addnorm.AddnormError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _own_token_cache(tmp_path_factory):
    os.environ["ADDNORM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def brief_ensembles(monkeypatch):
    """No setting shortens the ensemble beside a text, or that of an audit. This fixture does."""
    monkeypatch.setattr("addnorm.methods.mlp.ensemble.sized", lambda preset, *_: replace(preset, steps=4, members=4))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpora") / "语料.txt", make_documents(400))


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, corpus):
    out = tmp_path_factory.mktemp("models") / "pretrained"
    addnorm.pretrain(corpus, out=out, width=64, max_length=32, steps=150, batch_size=32, valid_share=0.2, verbose=False)
    return out


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bases") / "chinese-roberta-wwm-ext")


@pytest.fixture(scope="session")
def wide_bert(tmp_path_factory):
    """Just wide enough to run in int8."""
    return save_bert(tmp_path_factory.mktemp("bases") / "wide", hidden_size=320, num_hidden_layers=4)


@pytest.fixture(scope="session")
def homes_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "房价"
    addnorm.fit(make_homes(600), "price", out=out, epochs=40, hidden=[48, 48], dropout=0, lr=0.01, verbose=False)
    return out


@pytest.fixture(scope="session")
def reviews_model(tmp_path_factory, tiny_bert):
    out = tmp_path_factory.mktemp("models") / "reviews"
    addnorm.fit(make_reviews(400), "label", out=out, base=tiny_bert, epochs=10, lr=3e-3, head_lr=3e-3, verbose=False)
    return out


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "中译英"
    addnorm.fit(make_pairs(600), "en", out=out, width=64, layers=1, steps=300, dropout=0, lr=0.008, verbose=False)
    return out


@pytest.fixture
def notices():
    with collect() as seen:
        yield seen


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")  # While Playwright runs, no other test can start an event loop.
def browser():
    if not (program := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab of headless Chromium, with a profile of its own. `asked` lists what it requested."""
    with browser.new_page(locale="en") as tab:
        tab.asked = []
        tab.on("request", lambda request: tab.asked.append(request.url))
        yield tab


@contextmanager
def serving(*words):
    """Yield a real server's process and address."""
    command = [sys.executable, "-m", "addnorm", "serve", *map(str, words), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def close_records(value):
    """Equal to the same lists and records, with floats that differ by a relative 1e-4 at most."""
    if isinstance(value, dict):
        return {name: close_records(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(close_records, value))
    return pytest.approx(value, rel=1e-4, abs=1e-7) if isinstance(value, float) else value


def as_results(frame):
    """A frame as if it had been read from a CSV file, with nothing added."""
    return Results(Table("a.csv", frame, np.arange(2, len(frame) + 2), typed=False), [])


def said(notices, *parts):
    return any(all(part in notice for part in parts) for notice in notices)


def make_entities(rows, seed=0, length=(5, 14)):
    """Runs of the good characters are PER, and runs of the bad ones LOC. In doccano's form."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        text, spans = "", []
        for _ in range(rng.integers(*length)):
            if rng.random() < 0.25 and not (spans and spans[-1][1] == len(text)):
                kind, characters = [("PER", GOOD), ("LOC", BAD)][rng.integers(2)]
                name = "".join(rng.choice(list(characters), rng.integers(1, 4)))
                spans.append([len(text), len(text + name), kind])
                text += name
            else:
                text += rng.choice(list(FILLER))
        records.append({"text": text, "label": spans})
    return records


def make_questions(rows, seed=0, length=(8, 20), unanswerable=0.0):
    """The answer is the context's one run of good characters."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        filler = "".join(rng.choice(list(FILLER), rng.integers(*length)))
        answer = "" if rng.random() < unanswerable else "".join(rng.permutation(list(GOOD))[: rng.integers(1, 4)])
        start = int(rng.integers(len(filler) + 1))
        answers = [{"text": answer, "answer_start": start}] * bool(answer)
        records.append({"question": "这家店", "context": filler[:start] + answer + filler[start:], "answers": answers})
    return records


def make_complaints(rows, seed=0):
    """Each label has a character of its own in the text."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        marks = {
            label: mark for label, mark in zip(("物流", "质量", "温度"), "慢差冷", strict=True) if rng.random() < 0.35
        }
        text = "".join(rng.permutation([*rng.choice(list(FILLER), 6), *marks.values()]))
        records.append({"review": text, "label": "|".join(marks)})
    return pl.DataFrame(records)


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


QUICK = {"lr": 3e-3, "head_lr": 3e-3, "layers": 1, "freeze": 0, "dropout": 0, "verbose": False}


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "tagger"
    settings = {**QUICK, "lr": 6e-3, "width": 48, "layers": 2, "positions": "sinusoidal", "max_length": 20}
    addnorm.fit(make_entities(600, length=(5, 20)), out=out, steps=350, **settings)
    return out


@pytest.fixture(scope="session")
def answerer(tmp_path_factory, tiny_bert):
    out, rows = tmp_path_factory.mktemp("models") / "answerer", make_questions(500, unanswerable=0.25)
    addnorm.fit(rows, out=out, base=tiny_bert, steps=150, max_length=28, **QUICK)
    return out


@pytest.fixture(scope="session")
def labeller(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "labeller"
    addnorm.fit(make_complaints(500), out=out, width=64, steps=300, **QUICK | {"lr": 1e-3, "patience": 0})
    return out


def make_listings(rows, seed=0):
    """The price follows the other columns, and a good review adds to it."""
    homes, reviews = make_homes(rows, seed), make_reviews(rows, seed + 1)
    price = homes["price"] + 300_000 * (reviews["label"] == "好评").cast(int)
    return homes.with_columns(price=price, review=reviews["review"])


@pytest.fixture(scope="session")
def mixed_model(tmp_path_factory, tiny_bert):
    out = tmp_path_factory.mktemp("models") / "mixed"
    addnorm.fit(make_listings(500), "price", out=out, base=tiny_bert, steps=200, **QUICK)
    return out
