"""The try-it page in a real browser: how its fields are read, its answers, its failures, and uploaded files."""

import io
import json
import re
import zipfile
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from browsing import opened, predict
from conftest import HOSTILE, RELEASED
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook

import addnorm
from addnorm.analysis.conformal import Conformal
from addnorm.analysis.hints import as_written
from addnorm.model import Model
from addnorm.serving.app import Limits, make_app
from addnorm.serving.search import SearchService
from addnorm.serving.service import Service

LATEST = RELEASED / "format-7"
LIMITS = {"body_bytes": 60_000, "rows": 200}
widths = pytest.mark.parametrize("width", [390, 1280])


def make_customers(rows, seed=0):
    """Numbers in many spellings. Only `weight` shows that the comma of `length` is a decimal mark."""
    rng = np.random.default_rng(seed)
    tenure, price, km, share = (rng.integers(*ends, rows) for ends in [(0, 73), (9000, 82656), (1, 241), (10, 900)])
    length, weight, member = rng.integers(1001, 9999, rows), rng.integers(500, 999, rows), rng.integers(0, 2, rows)
    return pl.DataFrame(
        {
            "tenure": tenure,
            "单价": [f"单价{one}元/平米" for one in price],
            "里程": [f"{one / 10:g}万公里".replace(".", ",") for one in km],
            "share": [f"{one // 10},{one % 10}%" for one in share],
            "length": [f"{one // 1000},{one % 1000:03}" for one in length],
            "weight": [f"{one // 10},{one % 10}" for one in weight],
            "member": member,
            "joined": [f"20{rng.integers(18, 24)}-{rng.integers(1, 13):02}-15" for _ in range(rows)],
            "plan": rng.choice(["=1+1", HOSTILE], rows),
            "title": [f"{rng.choice(['red', 'blue'])} van {row}" for row in range(rows)],
            "Churn": np.where(tenure + 20 * member + rng.normal(0, 5, rows) < 45, "Yes", "No"),
        }
    )


def fitted(folder, rows, **settings):
    rows.write_csv(folder / "rows.csv", separator=";")
    brief = {"steps": 60, "members": 2, "trees": False, "verbose": False}
    return addnorm.fit(folder / "rows.csv", "Churn", **brief, **settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    fitted(folder, make_customers(300), select_columns=False, types={"title": "string"}).save(folder / "model")
    return addnorm.load(folder / "model")


@pytest.fixture(scope="module")
def service(model):
    return Service(model)


def field(page, name):
    return page.get_by_label(name, exact=True)


def note(page, name):
    return page.inner_text(f"#{field(page, name).get_attribute('id')}-note")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not page.locator("img").count()


def workbook(rows):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([rows.columns, *rows.rows()]):
            sheet.write_row(number, 0, row)
    return content.getvalue()


def sheet_rows(path):
    return CalamineWorkbook.from_filelike(io.BytesIO(Path(path).read_bytes())).get_sheet_by_index(0).to_python()


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def uploaded(service, name, content, lang="en", **limits):
    client = TestClient(make_app(service, Limits(**LIMITS | limits, queue=9, batching=True), None))
    headers = {"content-type": "application/octet-stream", "accept-language": lang}
    return client.post("/try-file", params={"name": name}, content=content, headers=headers)


class TestFields:
    @widths
    def test_hints_are_in_the_files_own_form_and_are_read_as_shown(self, page, service, width):
        rows = make_customers(300)
        with opened(page, service, width):
            page.click("#example")
            assert "Check the marked" not in predict(page) and not page.locator("[aria-invalid=true]").count()
            hints = {name: field(page, name).locator("~ .hint").last.inner_text() for name in rows.columns[:6]}
            hints["joined"] = field(page, "joined").locator("~ .hint").last.inner_text()
            for end in (0, 1):
                cells = {name: hint.split(": ")[1].split(" to ")[end] for name, hint in hints.items()}
                predict(page, cells)
                assert page.locator(".answer").count() and not page.locator("[aria-invalid=true]").count()
                assert all(cells[name] in rows[name] for name in ("单价", "里程", "joined")) and "%" in cells["share"]
            assert field(page, "member").locator("option").all_inner_texts()[1:] == ["0", "1"] and fits(page)

    @pytest.mark.parametrize(
        ("cell", "value", "spelling"),
        [
            ("39.8%", 0.398, {"multiplier": "%"}),
            ("$1200.5", 1200.5, {"currency": "$"}),
            ("12,5€", 12.5, {"currency": "€", "decimal": ","}),
            ("总价330万", 3.3e6, {"unit": "总价…", "multiplier": "万"}),
            ("3300000", 3.3e6, {"unit": "总价…", "multiplier": None}),
            ("-123456789kg", -123456789, {"unit": "kg"}),
            ("0.00001234568", 1.23456789e-5, {}),
        ],
    )
    def test_other_spellings(self, service, cell, value, spelling):
        assert as_written(replace(service.features.numeric[0], **spelling), value) == cell

    def test_the_stored_median_has_the_decimal_mark_that_the_model_read(self, model):
        rows = make_customers(300)
        median = rows["length"].str.replace(",", ".").cast(float).median()
        stored = model.rows.reference.columns["length"]
        assert stored.middle == pytest.approx(median)
        assert model.rows.hints["length"].example == pytest.approx(median, abs=0.5)
        earlier = replace(stored, decimal=".", edges=[1000 * one for one in stored.edges], lowest=1000 * stored.lowest)
        for summary in (stored, earlier):
            inference = replace(model.rows, reference=replace(model.rows.reference, columns={"length": summary}))
            assert "length" not in Model(inference, {}).drift(rows)["drifted"]

    def test_no_field_decides_how_another_is_read(self, page, service, model):
        with opened(page, service):
            page.click("#example")
            row = {name: field(page, name).input_value() or None for name in model.columns}
            for typed, value in [("1.234", 1234), ("1,234", 1.234)]:
                for weight in ("70.6", "70,6"):
                    with page.expect_response("**/try") as reply:
                        predict(page, {"length": typed, "weight": weight, "share": "9.5%", "里程": "1.5万公里"})
                    cells = {"length": value, "weight": 70.6, "share": 0.095, "里程": 15000}
                    expected = model.predict([row | cells])["probability_Yes"][0]
                    assert reply.value.json()["predictions"][0]["probability_Yes"] == pytest.approx(expected, 1e-4)
                    assert ("read as 1234. This is outside" in note(page, "length")) == (value == 1234)

    @widths
    def test_values_outside_training_are_marked_and_an_empty_one_names_the_median(self, page, service, width):
        with opened(page, service, width):
            page.click("#example")
            median = field(page, "tenure").input_value()
            for tenure, joined in [("-5", "2102-01-01"), ("73", "2020-13-01")]:
                assert "the marked fields" in predict(page, {"tenure": tenure, "joined": joined})
                assert page.locator("[aria-invalid=true]").count() == 2 and "outside the range" in note(page, "tenure")
            text = predict(page, {"tenure": "", "joined": "2020-01-01"})
            assert note(page, "tenure") == f"The median, {median}, was used." and note(page, "tenure") in text
            assert float(median) == pytest.approx(make_customers(300)["tenure"].median(), abs=3)
            assert "marked fields" not in text

    def test_columns_that_fit_left_out_are_not_asked_for(self, page, tmp_path):
        noise = {f"noise{n}": np.random.default_rng(n).normal(size=700).round(2) for n in range(12)}
        model = fitted(tmp_path, make_customers(700).select("tenure", "member", "Churn").hstack(pl.DataFrame(noise)))
        used = [one.name for one in model.rows.predictor.features.numeric]
        with opened(page, Service(model)):
            assert page.locator("#fields label").all_inner_texts() == used and len(used) < len(model.columns)
            page.click("#example")
            assert predict(page).startswith(("Yes", "No")) and "does not use them" in page.inner_text("#inputs")


class TestAnswers:
    @widths
    def test_the_reasons_add_up_from_a_starting_value_to_the_answer(self, page, service, width):
        with opened(page, service, width):
            page.click("#example")
            text = predict(page, {"tenure": "34"})
            start, *steps, total = [float(one[:-1]) for one in page.locator(".sums .value").all_inner_texts()]
            assert start + sum(steps) == pytest.approx(total) and len(steps) == 9 and "Other inputs (2)" in text
            assert (
                f"Probabilities\n{page.inner_text('.answer')}\n{total:.1f}%" in text
                and "is the training median" in text
                and fits(page)
            )

    @widths
    def test_an_empty_set_and_a_row_that_is_not_accepted_are_unsure(self, page, model, width):
        never_sure = Model(replace(model.rows, conformal=Conformal([0.0] * 99)), {})
        with opened(page, Service(never_sure), width):
            page.click("#example")
            assert "best guess is" in predict(page) and page.inner_text(".answer") == "Unsure: a person should check"
            for accepted, answer in [(False, "Unsure"), (True, "Yes")]:
                record = {"prediction": "Yes", "accepted": accepted, "prediction_set": ["Yes"]}
                page.route("**/try", lambda route, _, r=record: route.fulfill(json={"predictions": [r], "notes": []}))
                assert predict(page).startswith(answer)

    @widths
    def test_one_long_text_by_keyboard_shows_the_passage_that_was_read(self, page, width):
        model = addnorm.load(LATEST / "passages-levels")
        text = json.loads((LATEST / "passages-levels/expected.json").read_bytes())["rows"][0]["text"]
        chinese = page.context.browser.new_page(locale="zh-CN")
        with chinese, opened(chinese, Service(model), width, **LIMITS):
            assert predict(chinese) == "请输入文本。"
            field(chinese, "text").fill(text)
            chinese.keyboard.press("Control+Enter")
            passage = model.predict([text], explain=True)["passage"][0]
            assert chinese.inner_text(".passage") == passage and len(passage) < len(text) and fits(chinese)

    @widths
    def test_progress_is_in_view_focus_is_kept_and_a_failure_can_be_retried(self, page, service, width):
        page.clock.install()
        with opened(page, service, width):
            page.click("#example")
            page.route("**/try", lambda _: None)  # No reply ever comes.
            page.press("#predict", "Enter")
            expect(button := page.locator("#predict")).to_have_text("Predicting…")
            expect(button).to_be_in_viewport(ratio=1)
            page.clock.fast_forward(5000)
            expect(page.locator("#result")).to_contain_text("Still predicting")
            page.route("**/health", lambda _: None)
            for _ in range(2):
                page.clock.fast_forward(9000)
            expect(page.locator("#result")).to_contain_text("has stopped answering")
            expect(button).to_be_focused()
            page.route("**/try", lambda route: route.fulfill(body='{"predictions":[{"prediction":"Ye'))
            page.click(".retry")
            expect(page.locator("#result")).to_contain_text("was cut short")
            page.unroute_all()
            page.click(".retry")
            expect(page.locator(".answer")).to_be_in_viewport()
            expect(button).to_be_focused()


class TestUpload:
    @widths
    def test_a_workbook_gives_the_rows_of_predict_behind_the_token(self, page, run, model, service, width):
        rows = make_customers(200, seed=1).with_columns(**{HOSTILE: pl.lit("=2+2")})
        rows[0, "plan"] = "<img src=x>"
        Path("客户.xlsx").write_bytes(content := workbook(rows))
        model.save("model")
        run("predict", "model", "客户.xlsx", "--out", "expected.xlsx")
        with opened(page, service, width, "s3cret", **LIMITS):
            expect(page.locator("#upload")).to_be_hidden()
            assert page.request.post(f"{page.url}try-file?name=a.xlsx", data=content).status == 401
            page.get_by_label("Token").fill("s3cret")
            page.keyboard.press("Enter")
            expect(page.locator("#file-hint")).to_contain_text("up to 200 rows and 0.06 MB")
            choose(page, "<img src=x>客户.xlsx", content)
            with page.expect_download() as download:
                page.click("#download")
            assert sheet_rows(download.value.path()) == (expected := sheet_rows("expected.xlsx"))
            assert download.value.suggested_filename.endswith("客户-predictions.xlsx")
            firsts = page.locator(".table tr > :first-child").all_inner_texts()
            assert firsts == [row[rows.width] for row in expected[:11]]
            text = page.inner_text("#file-result")
            assert "<img src=x>客户.xlsx (sheet" in text and "counts as unknown" in text and HOSTILE in text
            assert "10 of 200" in text and fits(page)
            for bad, words in [(content[:999], "a.xlsx does not open"), (bytes(60_001), "limit of 0.06 MB")]:
                choose(page, "a.xlsx", bad)
                expect(page.locator("#file-result")).to_contain_text(words)
                assert not page.locator("#download").count()

    @pytest.mark.parametrize(
        ("folder", "command"),
        [
            ("forecast/bundle", "predict"),
            ("bundle-entities", "predict"),
            ("match/bundle", "similar --to to.csv --top 2"),
            ("match/bundle", "embed"),
        ],
    )
    def test_other_tasks_give_the_file_that_their_command_writes(self, run, folder, command):
        model, (name, *flags) = addnorm.load(LATEST / folder), command.split()
        pl.DataFrame({"text": ["汤很咸", "面很香", "=1+1"]}).write_csv("to.csv")
        path = LATEST / "forecast/history.csv" if "forecast" in folder else Path("rows.csv")
        pl.DataFrame({next(iter(model.columns)): ["这家好香", "=今天慢", "汤很咸"]}).write_csv("rows.csv")
        run(name, LATEST / folder, path, *flags, "--out", "expected.csv")
        service = (
            SearchService(model, model.search("to.csv", None, {}), 2) if flags else Service(model, name == "embed")
        )
        reply = uploaded(service, path.name, path.read_bytes(), rows=9999).json()
        assert b64decode(reply["content"]) == Path("expected.csv").read_bytes()

    def test_a_bad_or_oversized_file_is_refused_in_plain_words(self, service):
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/workbook.xml", bytes(2_000_000))
        for name, content, lang, words in [
            ("a.csv", make_customers(201).write_csv().encode(), "en", "a.csv has 201 rows, and this server takes 200"),
            ("../a.csv", b"x,y\n1,2\n", "en", "../a.csv has no column 'tenure'"),
            ("空.csv", b"", "zh", "空.csv"),
            ("a.csv", packed.getvalue(), "en", "over 1.2 MB once it is unpacked"),
            ("a.csv.gz", b"x", "zh", "请另存为"),
        ]:
            reply = uploaded(service, name, content, lang)
            assert reply.status_code == 422 and words in reply.json()["error"], reply.text
            assert not re.search(r"addnorm-|rows\.csv", reply.text)
        assert uploaded(service, "a.csv", bytes(60_001)).status_code == 413
