"""The report and the try-it page in a real browser: on a phone, on a desktop and in print."""

import re
import threading
from collections import Counter

import numpy as np
import polars as pl
import pytest
from browsing import opened, predict
from conftest import GOOD, HOSTILE, make_homes, make_reviews, serving
from playwright.sync_api import expect

import addnorm
from addnorm.analysis import importance
from addnorm.data.text.spans import Span
from addnorm.methods.entities.predictor import EntityPredictor
from addnorm.report.stored import embedded_findings
from addnorm.serving.search import SearchService
from addnorm.serving.service import Service
from addnorm.tasks.base.span import by_row

VIEWS = [(390, "screen"), (1280, "screen"), (718, "print")]  # A4 with margins of 1 cm is 718 px wide.
MODELS = "homes_model reviews_model mixed_model labeller tagger answerer translator pretrained churn"
# The elements that reach past the window, or whose content is clipped.
OVERFLOWING = """[...document.querySelectorAll("body *:not(svg *, option, input, select, textarea)")].filter(node =>
    node.getBoundingClientRect().right > innerWidth + 1 || node.clientWidth && node.scrollWidth > node.clientWidth + 1
).map(node => node.outerHTML.slice(0, 80))"""
widths = pytest.mark.parametrize("width", [390, 1280])


def views(page):
    for width, media in VIEWS:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        yield width


def make_churn(rows, seed=0):
    """An id, a column named by a number, dates that mean nothing, and enough columns to need scrolling."""
    rng = np.random.default_rng(seed)
    fee, plan = rng.uniform(20, 120, rows).round(2), rng.choice(["Month-to-month", "One year", HOSTILE], rows)
    left = rng.random(rows) < 1 / (1 + np.exp(-((fee - 90) / 12 + 2 * (plan == "Month-to-month"))))
    dates = [f"{rng.integers(1, 13):02}/{rng.integers(1, 13):02}/20{rng.integers(10, 24)}" for _ in range(rows)]
    others = {name: rng.normal(size=rows).round(2) for name in ["2024", "7", HOSTILE, *"abcdefgh"]}
    ids = [f"C{seed}-{row:05}" for row in range(rows)]
    return pl.DataFrame(
        {"id": ids, "fee": fee, "plan": plan, "joined": dates, **others, "Churn": np.where(left, "Yes", "No")}
    )


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "churn"
    addnorm.fit(make_churn(1500), "Churn", out=out, select_columns=False, verbose=False)
    return out


class TestReport:
    @pytest.mark.parametrize("fixture", MODELS.split())
    def test_the_first_screen_is_plain_and_everything_is_in_view(self, request, page, fixture):
        folder = request.getfixturevalue(fixture)
        page.goto((folder / "report.html").as_uri())
        first = page.inner_text("#verdict")
        assert f"“{addnorm.load(folder).target}”" in first or fixture == "pretrained"
        assert not re.search("linear|f1|rmse|chrf|member|baseline|_", first.lower())
        for _ in views(page):
            assert page.evaluate(OVERFLOWING) == []
            expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
            assert page.evaluate("document.body.scrollHeight") < 8500
            assert all(one.bounding_box()["width"] > 340 for one in page.locator("article").all())

    def test_random_dates_have_no_importance_even_to_an_ensemble_that_memorises_them(self, tmp_path):
        rows = make_churn(1500).select("fee", "joined", y=pl.col("fee") / 30 + pl.col("a"))
        settings = {
            "steps": 1000,
            "validate_every": 1000,
            "members": 2,
            "valid_share": 0.6,
            "dropout": 0,
            "select_columns": False,
            "verbose": False,
        }
        model = addnorm.fit(rows, "y", out=tmp_path / "m", **settings)
        model.report(tmp_path / "seen.html", rows)
        held_out, seen = (
            dict(embedded_findings(tmp_path / name)["columns"]["rises"]) for name in ("m/report.html", "seen.html")
        )
        assert abs(held_out["joined"]) < 0.1 and seen["joined"] > 0.3

    def test_a_slow_machine_still_ranks_the_columns(self, churn, tmp_path, monkeypatch):
        monkeypatch.setattr(importance, "_affordable_rows", lambda *_: 0)
        addnorm.load(churn).report(tmp_path / "r.html", make_churn(300, seed=1))
        found = embedded_findings(tmp_path / "r.html")["columns"]
        assert found["rows"] == 50 and found["rises"][0][0] == "fee"

    @pytest.mark.parametrize("count", [10, 26])
    def test_confusions_add_up_and_long_names_stay_whole(self, page, tmp_path, count):
        def make(rows, seed):
            x, noise = np.random.default_rng(seed).uniform(0, count, (2, rows))
            numbers = (x + noise / count).astype(int) % count
            return pl.DataFrame({"x": x, "y": [f"Department of consumer complaints, unit {one}" for one in numbers]})

        model = addnorm.fit(
            make(900, 0), "y", valid=(valid := make(300, 1)), out=tmp_path / "m", steps=60, verbose=False
        )
        pairs = zip(valid["y"], model.predict(valid)["prediction"], strict=True)
        wrong = Counter((given, predicted) for given, predicted in pairs if given != predicted)
        page.goto((tmp_path / "m" / "report.html").as_uri())
        *rows, total = [line.split("\t") for line in page.inner_text("#confusions").strip().splitlines()[1:]]
        assert [int(row[2]) for row in rows[:10]] == [wrong[row[0], row[1]] for row in rows[:10]]
        assert [int(row[2]) for row in rows[:10]] == sorted(wrong.values(), reverse=True)[:10]
        assert sum(int(row[-1]) for row in rows) == int(total[-1]) == wrong.total()
        assert sum(map(int, page.locator("#matrix td.own").all_inner_texts())) == (300 if count == 10 else 0)
        assert all(page.evaluate(OVERFLOWING) == [] for _ in views(page))

    def test_a_mistake_has_its_file_and_line_and_its_reasons(self, run, page, tmp_path):
        make_churn(400).write_csv(tmp_path / "train.csv")
        (valid := make_churn(200, seed=1)).write_csv(tmp_path / "other.csv")
        run("fit", "train.csv", "--target", "Churn", "--valid", "other.csv", "--steps", 60, "--out", "m")
        page.goto((tmp_path / "m" / "report.html").as_uri())
        for mistake in page.locator("#mistakes article").all_inner_texts():
            row = valid.row(int(re.match(r"other\.csv, line (\d+)", mistake)[1]) - 2, named=True)
            assert f"Given: {row['Churn']}" in mistake and row["id"] not in mistake
        assert "fee" in page.locator(".reasons").first.inner_text()

    def test_prices_are_written_in_full_on_the_axes(self, page, homes_model):
        page.goto((homes_model / "report.html").as_uri())
        chart = page.locator("#residuals svg").first
        box, labels = chart.bounding_box(), chart.locator("text").all()
        assert all(re.fullmatch(r"[12],\d00,000|[12],\d50,000", label.text_content()) for label in labels) and labels
        for own in (label.bounding_box() for label in labels):
            assert box["x"] <= own["x"] and own["x"] + own["width"] <= box["x"] + box["width"] + 1

    def test_bars_keep_their_proportions_and_colours_are_printed(self, page, mixed_model):
        rises = np.array([rise for _, rise in embedded_findings(mixed_model / "report.html")["columns"]["rises"]])
        page.goto((mixed_model / "report.html").as_uri())
        for _ in views(page):
            lengths = np.array([bar.bounding_box()["width"] for bar in page.locator("#columns .bar").all()])
            np.testing.assert_allclose(lengths / lengths[0], rises.clip(0) / rises[0], atol=0.01)
        expect(page.locator("#training details th").first).to_be_visible()
        for coloured in (".bar", ".words span"):
            expect(page.locator(coloured).first).to_have_css("print-color-adjust", "exact")

    def test_new_rows_add_drift_to_the_gains_and_the_coverage(self, page, churn, tmp_path):
        model, rows = addnorm.load(churn), make_churn(500, seed=1).with_columns(pl.col("a") + 2)
        model.report(tmp_path / "r.html", rows)
        page.goto((tmp_path / "r.html").as_uri())
        found = model.predict(rows, coverage=0.9).sort("probability_Yes", descending=True)
        left, covered = found["Churn"] == "Yes", found.select(pl.col("prediction_set").list.contains(pl.col("Churn")))
        assert f"holds {left[:100].sum() / left.sum():.0%} of all" in page.inner_text("#gains")
        assert f"held it {covered.mean().item():.1%}" in page.inner_text("#coverage")
        assert page.locator("#drift th").first.inner_text() == "a"

    def test_it_is_chinese_throughout_and_stays_so(self, run, page, tmp_path):
        rows = make_churn(300).select(
            编号="id", 月费="fee", 入网="joined", 流失=pl.col("Churn").replace({"Yes": "是", "No": "否"})
        )
        rows.write_csv(tmp_path / "客户.csv")
        run("fit", "客户.csv", "--target", "流失", "--steps", 20, "--lang", "zh", "--out", "模型")
        for _ in range(2):
            page.goto((tmp_path / "模型" / "report.html").as_uri())
            assert "编号" in page.inner_text("#warnings") and "01/02/2024" in page.inner_text("#warnings")
            assert not re.search("[a-z]{2,} [a-z]{2,} [a-z]{2,}", page.inner_text("body"))
            run("report", "模型")
        run("report", "模型", "--lang", "en")
        assert "What it predicts" in (tmp_path / "模型" / "report.html").read_text(encoding="utf-8")


class TestTryIt:
    def test_the_form_and_the_schema_show_what_is_valid(self, page, churn):
        rows = make_churn(1500)
        with opened(page, churn):
            expect(page.locator("h1")).to_have_text("Predict “Churn”")
            assert page.locator("#fields label").all_inner_texts() == rows.columns[1:-1]
            assert set(page.locator("select option").all_inner_texts()[1:]) == set(rows["plan"])
            fee = page.request.get(f"{page.url}openapi.json").json()["components"]["schemas"]["Row"]["properties"][
                "fee"
            ]
            assert [*fee["x-range"], *fee["examples"]] == pytest.approx([20, 120, 70], abs=3)
            assert "{} to {}".format(*fee["x-range"]) in page.inner_text("#fields")
            assert "YYYY-MM-DD" in page.inner_text("#fields") and page.locator("img").count() == 0
            assert all(asked.startswith(page.url) for asked in page.asked)

    @widths
    def test_the_answer_is_in_view_with_classes_by_probability(self, page, churn, width):
        with opened(page, churn, width):
            page.click("#example")
            page.get_by_label("plan").select_option(HOSTILE)
            text = predict(page, {"fee": "119"})
            expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
            row = {name: page.get_by_label(name, exact=True).input_value() for name in addnorm.load(churn).columns}
            chance = addnorm.load(churn).predict([row])["probability_Yes"][0]
            assert text.split()[0] == "Yes" and f"Yes\n{chance:.1%}\nNo\n{1 - chance:.1%}" in text
            assert (
                "probability of “Yes”" in text
                and "\nfee\n+" in text
                and page.locator("[aria-invalid=true], img").count() == 0
            )
            assert all(page.evaluate(OVERFLOWING) == [] for _ in views(page))

    @pytest.mark.parametrize(("scale", "shape"), [(1, r"1,\d{3},\d{3}"), (1e-11, r"0\.00001\d+")])
    def test_numbers_are_readable_and_have_an_interval(self, page, scale, shape):
        model = addnorm.fit(make_homes(200).with_columns(pl.col("price") * scale), "price", steps=20, verbose=False)
        with opened(page, Service(model)):
            page.click("#example")
            assert re.match(rf"{shape}\s+Probably from {shape} to {shape}\.", predict(page))

    def test_the_example_suits_the_model_and_a_cheapest_answer_says_so(self, page):
        rows = make_churn(300).select(
            "Churn", km=pl.col("fee").cast(str) + "万", note=pl.when(pl.int_range(300) % 5 == 0).then("plan")
        )
        with opened(page, Service(addnorm.fit(rows, "Churn", cost="Yes=50", select_columns=False, verbose=False))):
            page.click("#example")
            assert page.get_by_label("km").input_value().endswith("万") and not page.get_by_label("note").input_value()
            assert "not the likeliest" in predict(page) and page.locator("[aria-invalid=true]").count() == 0

    @widths
    def test_doubtful_fields_are_marked(self, page, churn, width):
        with opened(page, churn, width):
            assert predict(page) == "Fill in at least one field." and not any("/try" in one for one in page.asked)
            page.click("#example")
            assert (
                "Correct the marked fields" in predict(page, {"joined": "soon"}) and not page.locator(".answer").count()
            )
            expect(page.get_by_label("joined", exact=True)).to_have_accessible_description(re.compile("not be read"))
            text = predict(page, {"fee": "5695", "joined": "", "a": ""})
            assert "Check the marked fields" in text and page.locator("[aria-invalid=true]").count() == 1
            for name, words in {"fee": "outside the range", "joined": "The median, 20", "a": "The median"}.items():
                expect(page.get_by_label(name, exact=True)).to_have_accessible_description(re.compile(words))
            assert not re.search("file|cell|column|row", page.inner_text("main"))

    @widths
    def test_there_is_a_busy_state_and_one_current_answer(self, page, reviews_model, width):
        service, may_answer, asked = Service(addnorm.load(reviews_model)), threading.Event(), []
        answer = service.answer
        service.answer = lambda requests: asked.extend(requests) or (may_answer.wait(30) and answer(requests))
        with opened(page, service, width):
            page.get_by_label("review").fill("这家店好")
            page.dblclick("#predict")
            expect(page.locator("#predict")).to_be_disabled()
            expect(page.locator("#result")).to_have_text("Predicting…")
            page.get_by_label("review").fill("这家店差")
            may_answer.set()
            expect(page.locator("#result")).to_contain_text("The form has changed")
            assert predict(page).startswith("差评") and len(asked) == 2
            assert "差" in "".join(page.locator("mark.up").all_inner_texts())
            page.get_by_label("review").fill("这家店")
            assert page.locator(".answer").count() == 0

    def test_the_token_guards_the_categories_and_gives_one_form(self, page, churn):
        with opened(page, churn, token="s3cret"):
            for wrong in ("secret", "令牌"):
                page.get_by_label("Token").fill(wrong)
                page.keyboard.press("Enter")
                expect(page.locator("#result")).to_contain_text("The token is wrong. Ask")
            assert "One year" not in page.content() and page.request.post(f"{page.url}try").status == 401
            page.get_by_label("Token").fill("s3cret")
            page.evaluate("gate.requestSubmit(); gate.requestSubmit()")
            page.click("#example")
            assert predict(page).startswith(("Yes", "No")) and page.get_by_label("fee").count() == 1
            assert page.locator("form:visible").count() == 1

    def test_failures_say_what_to_do(self, page, reviews_model):
        with opened(page, reviews_model, queue=0):
            assert "Shorten it" in predict(page, {"review": "好" * 2000})
            assert "Wait a moment" in predict(page, {"review": "好"})
        with serving(reviews_model) as (process, url):
            page.goto(url)
            assert predict(page, {"review": "这家店好"}).startswith("好评")
            process.kill()
            process.wait()
            assert "Check that it is still running" in predict(page)

    @widths
    def test_entities_answers_and_masks_are_highlighted(self, page, tagger, answerer, pretrained, width):
        text = f"😀这家{GOOD[:2]}店{HOSTILE}"
        with opened(page, tagger, width):
            predict(page, {"text": text})
            found = addnorm.load(tagger).predict([text])["prediction"][0]
            assert page.locator("mark").all_inner_texts() == [one["text"] + one["type"] for one in found] != []
            assert page.evaluate(OVERFLOWING) == [] and page.locator("img").count() == 0
        with opened(page, answerer, width):
            predict(page, row := {"question": "这家店", "context": f"😀这家店这家{GOOD[:2]}店这家店"})
            assert page.inner_text("mark") == addnorm.load(answerer).predict([row])["prediction"][0] != ""
        with opened(page, pretrained, width):
            assert "Write [MASK]" in predict(page, {"text": "一丁"})
            filled = addnorm.load(pretrained).predict([masked := "一[MASK]丂七[mask][MASK]"])["prediction"][0]
            assert predict(page, {"text": masked}) == filled
            assert page.locator("mark").all_inner_texts() == [filled[1], filled[4], filled[5]]

    @widths
    def test_pairs_labels_translations_and_vectors(self, page, tiny_bert, labeller, translator, width):
        rows = make_reviews(60).with_columns(reply=make_reviews(60, seed=1)["review"])
        pairs = addnorm.fit(rows, "label", base=tiny_bert, steps=2, verbose=False)
        for model, row in (
            (pairs, {"review": "这家店好", "reply": "这家店差"}),
            (addnorm.load(labeller), {"review": "这家店慢这家冷"}),
            (addnorm.load(translator), {"zh": "一二三。"}),
        ):
            with opened(page, Service(model), width):
                predict(page, row)
                expected = model.predict([row]).to_dicts()[0]["prediction"]
                assert page.inner_text(".answer") == (expected if isinstance(expected, str) else " · ".join(expected))
                assert page.evaluate(OVERFLOWING) == []
        with opened(page, Service(pairs, embeddings=True), width):
            assert f"A vector of {pairs.embed(['好']).size} numbers" in predict(page, {"text": "好"})

    def test_the_nearest_rows_are_shown_as_text_and_a_poor_match_is_none(self, page, tiny_bert):
        model, faq = addnorm.load(tiny_bert), {"q": ["汤很咸", "面很香"], "answer": [HOSTILE, "b" * 99]}
        with opened(page, SearchService(model, model.search(faq, "q", {"threshold": 0.9}), 2)):
            assert HOSTILE in predict(page, {"text": "汤很咸"}) and page.inner_text(".answer") == "汤很咸"
            assert page.evaluate(OVERFLOWING) == [] and page.locator("img").count() == 0
            assert predict(page, {"text": "今天"}).startswith("No match") and page.locator(".match.quiet").count() == 2

    def test_a_chinese_browser_gets_chinese(self, page):
        rows = make_homes(200).rename({"area": "面积", "age": "房龄", "city": "城市", "price": "价格"})
        page = page.context.browser.new_page(locale="zh-CN")
        with opened(page, Service(addnorm.fit(rows, "价格", steps=20, verbose=False))):
            assert "请改正" in predict(page, {"面积": "8000", "房龄": "很新"})
            assert not re.search("[A-Za-z]", page.inner_text("main") + page.title())


def test_both_pages_draw_nested_and_crossing_entities(page, tagger, tmp_path, monkeypatch):
    text = f"😀在北京大学生{HOSTILE}"
    places = [(2, 4, "LOC"), (2, 6, "ORG"), (5, 7, "<i>")]
    spans = [Span(start, end, text[start:end], kind, 0.9) for start, end, kind in places]
    monkeypatch.setattr(EntityPredictor, "predictions", lambda _, table: by_row([spans] * len(table)))

    def check(shown):
        assert shown.inner_text() == f"😀在北京LOC大学<i>ORG生<i>{HOSTILE}"
        assert shown.locator("> mark").all_inner_texts() == ["北京LOC大学<i>ORG", "生<i>"]
        assert shown.locator("mark mark").all_inner_texts() == ["北京LOC", "学<i>"]
        assert page.evaluate(OVERFLOWING) == [] and page.locator("img, i").count() == 0

    with opened(page, tagger):
        predict(page, {"text": text})
        check(page.locator(".entities"))
    addnorm.load(tagger).report(tmp_path / "page.html", [{"text": text, "label": places[:2]}] * 5)
    page.goto((tmp_path / "page.html").as_uri())
    given, predicted = page.locator("#mistakes dd").all()[:2]
    assert given.locator("mark").all_inner_texts() == ["北京LOC大学ORG", "北京LOC"]
    check(predicted)
