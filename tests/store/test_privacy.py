"""What a model folder, a bundle and a report keep of the user's rows and paths."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from conftest import make_entities, make_reviews, write_json_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import addnorm
from addnorm.analysis.quoting import Quoter
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.text.ngrams import Tfidf, _hashes


def stored(*folders):
    """Everything in the folders' files, with JSON's escapes undone."""
    content = b"".join(path.read_bytes() for folder in folders for path in folder.iterdir())
    escaped = re.sub(rb"\\u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)).encode(errors="ignore"), content)
    return content + escaped


def people():
    rng = np.random.default_rng(0)
    who = rng.permutation(np.repeat(np.arange(120), 4))
    names = [surname + first + second for surname in "赵钱孙李周吴" for first in "立大小文" for second in "平远舟青群"]
    dose = rng.uniform(1, 10, 480).round(2)
    return pl.DataFrame(
        {
            "name": [names[n] for n in who],
            "email": [f"user{n}@example.com" for n in who],
            "phone": 10_000_000_000 + 7919 * who,
            "case_no": [f"SECRET-{n}-{row}" for row, n in enumerate(who)],
            "job": [f"zzrare{chr(97 + n)}job" if n < 20 else ("nurse", "clerk")[n % 2] for n in who],
            "dose": ["askdoctorwu" if row == 7 else str(one) for row, one in enumerate(dose)],
            "y": np.where(dose + rng.normal(0, 3, 480) > 5, "yes", "no"),
        }
    )


@pytest.mark.usefixtures("brief_ensembles")
def test_no_personal_cell_and_no_folder_is_stored(run, tmp_path):
    (folder := tmp_path / "Zhang's private").mkdir()
    (rows := people()).write_csv(folder / "people.csv")
    result = run("fit", folder / "people.csv", "--target", "y", "--ignore", "case_no", "--out", "model", "--json")
    assert "private" in json.loads(result.stdout)["command"]  # The command on the screen can be run.
    assert run("export", "model", "--format", "onnx", "--out", "bundle").exit_code == 0
    model, content = addnorm.load("model"), stored(tmp_path / "model", tmp_path / "bundle")
    cells = {str(cell) for name in rows.columns[:4] for cell in rows[name]}
    assert not [cell for cell in [*cells, "zzrare", "askdoctorwu", "private"] if cell.encode() in content]
    assert list(model.columns) == ["job", "dose"] and sorted(model.rows.hints["job"].categories) == ["clerk", "nurse"]
    assert "people.csv, line " in (tmp_path / "model" / "report.html").read_text(encoding="utf-8")

    rows.with_columns(dose=pl.lit(3) + pl.int_range(480) / 99).write_csv(folder / "new.csv")
    model.report(tmp_path / "again.html", folder / "new.csv")
    page = (tmp_path / "again.html").read_text(encoding="utf-8")
    assert "new.csv, line " in page and not [
        word for word in ("private", "zzrare", "SECRET", "@example") if word in page
    ]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        (
            "Name",
            [
                f"{last}, Mr. {first}"
                for last in ("Ash", "Birch", "Cole", "Dale", "Eden", "Ford")
                for first in ["Al", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo"]
            ],
        ),
        ("经办", [surname + first for surname in "王李张刘陈杨" for first in "伟芳娜敏静丽强磊军洋"]),
        ("sales_rep", [f"{first} {last}" for first in ("Anna", "John", "Mary") for last in ("Smith", "Ode")] * 10),
        ("home", [f"{500 + n} Main Street" for n in range(60)]),
        ("证件", [f"11010119900307{n:03}X" for n in range(60)]),
        ("tel", [f"(555) 010-{n:04}" for n in range(60)]),
    ],
)
def test_names_and_contacts_are_no_input(name, cells):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({name: cells * 8, "x": rng.normal(size=480), "y": rng.normal(size=480)})
    assert addnorm.inspect(rows, "y")["columns"][name]["type"] == "ignored"


def test_a_text_model_keeps_no_rare_word_and_not_its_bases_folder(tmp_path, tiny_bert):
    rows = make_reviews(200).with_columns(label=pl.col("label").shuffle(0))
    rows = rows.with_columns(
        review=pl.col("review") + pl.Series([f"找{chr(0x9F20 + n)}鑫，13912345{n:03}" for n in range(200)])
    )
    model = addnorm.fit(rows, "label", base=tiny_bert, steps=3, out=tmp_path / "model", verbose=False)
    content = stored(tmp_path / "model") + pickle.dumps(model)
    assert not [
        n
        for n in range(200)
        if f"13912345{n:03}".encode() in content or chr(0x9F20 + n).encode() in stored_text(tmp_path)
    ]
    assert str(tiny_bert.parent).encode() not in content and str(tmp_path).encode() not in content
    kept = model.rows.predictor.cascade.ngrams.features.tfidf.hashes
    assert np.isin(_hashes(["鑫，1"], False)[1], kept).all()
    assert not np.isin(_hashes([chr(0x9F20 + n) for n in range(200)], False)[1], kept).any()


def stored_text(tmp_path):
    return b"".join((tmp_path / "model" / name).read_bytes() for name in ("model.json", "report.html"))


def test_a_report_of_entities_hides_a_rare_name(tmp_path, tagger):
    rows = [*make_entities(40, seed=5), {"text": "Zebulon好", "label": [[0, 7, "PER"]]}]
    addnorm.load(tagger).report(tmp_path / "page.html", write_json_lines(tmp_path / "new.jsonl", rows))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "line 41" in page and "Zebulon" not in page


def test_a_quotation_keeps_the_common_words():
    texts = [f"the soup was cold, said guest{n} of a.b{n}@mail.org" for n in range(60)]
    quoter = Quoter.of(read_table({"text": texts}, Settings()))
    assert quoter.texts(["text"], texts[42:43]) == ["the soup was cold, said … of …"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.text("好吃不行ab", min_size=1, max_size=6)), min_size=1, max_size=15),
    st.integers(1, 3),
)
def test_an_ngram_is_kept_only_if_enough_owners_have_it(rows, fewest):
    owners, texts = zip(*rows, strict=True)
    ngrams = CountVectorizer(analyzer="char", ngram_range=(1, 3)).build_analyzer()
    having = {ngram: {owner for owner, text in rows if ngram in text} for text in texts for ngram in ngrams(text)}
    expected = {int(_hashes([ngram], False)[1][-1]) for ngram, some in having.items() if len(some) >= fewest}
    assert set(Tfidf.fit(texts, False, None, np.array(owners), fewest).hashes.tolist()) == expected
