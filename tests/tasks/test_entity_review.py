"""Entities in spreadsheets, `suggest` and `audit` for entities, and nested entities in the terminal and the report."""

import csv
import io
import json

import polars as pl
import pytest
from conftest import make_entities, problem_of, said, write_json_lines
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import addnorm
from addnorm.analysis.doubts import greatest_doubt
from addnorm.analysis.marks import marked_quotation, nested
from addnorm.analysis.quoting import Quoter
from addnorm.core.config import Settings
from addnorm.data.io import limits
from addnorm.data.io.read import read_table
from addnorm.data.text.spans import Span
from addnorm.methods.entities.predictor import EntityPredictor
from addnorm.report import pages
from addnorm.tasks import Tag
from addnorm.tasks.base.span import by_row

TEXT = "😀在北京大学"
NESTED = [Span(2, 4, "北京", "LOC", 0.6), Span(2, 6, "北京大学", "PER", 0.9), Span(4, 6, "大学", "LOC", 0.7)]


@pytest.fixture
def predicting(monkeypatch):
    """Make every model of entities predict what a function of the text gives."""

    def patch(spans_in):
        def predictions(self, table):
            return by_row(map(spans_in, table.texts(self.task.text)))

        monkeypatch.setattr(EntityPredictor, "predictions", predictions)
        monkeypatch.setattr(Tag, "decided", lambda _, candidates: candidates)

    return patch


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def marks_of(*files, **settings):
    """Each text that `fit` would train or validate on, with its entities."""
    problem = problem_of(list(files), **settings)
    texts = problem.train.whole.texts(problem.task.text)
    return {text: [span[:4] for span in spans] for text, spans in zip(texts, problem.train.truth, strict=True)}


class TestSpreadsheets:
    def test_each_type_has_a_column_in_spreadsheets_alone(self, run, tagger, tmp_path, predicting, monkeypatch):
        predicting(lambda text: {TEXT: NESTED, "=1+1": [Span(0, 4, text, "PER")]}.get(text, []))
        monkeypatch.setattr(limits, "CHUNK_ROWS", 2)
        pl.DataFrame({"text": [TEXT, "店", "=1+1"], "entity_LOC": "mine"}).write_csv(tmp_path / "new.csv")
        for name in ("p.csv", "p.tsv", "p.xlsx", "p.jsonl", "p.parquet"):
            assert run("predict", tagger, "new.csv", "--out", name).exit_code == 0
        header = ["text", "entity_LOC_input", "prediction", "entity_LOC", "entity_PER"]
        sheet = CalamineWorkbook.from_path(tmp_path / "p.xlsx").get_sheet_by_index(0).to_python()
        assert sheet[0] == header and [row[3:] for row in sheet[1:]] == [
            ["北京; 大学", "北京大学"],
            ["", ""],
            ["", "=1+1"],
        ]
        printed = run("predict", tagger, "new.csv").stdout
        assert (rows := csv_rows(printed)) == csv_rows((tmp_path / "p.csv").read_text(encoding="utf-8"))
        assert [list(row.values())[3:] for row in rows] == [["北京; 大学", "北京大学"], ["", ""], ["", "'=1+1"]]
        assert read_table(tmp_path / "p.tsv", Settings()).columns == header
        records = json.loads(run("predict", tagger, "new.csv", "--json").stdout)["predictions"]
        others = [pl.read_ndjson(tmp_path / "p.jsonl").columns, pl.read_parquet(tmp_path / "p.parquet").columns]
        assert [*others, list(records[0])] == [["text", "entity_LOC", "prediction"]] * 3
        again = csv_rows(run("predict", tagger, "p.csv").stdout)[0]
        assert again["entity_PER_input"] == again["entity_PER"] == "北京大学"

    def test_a_column_of_entities_is_not_the_text_however_long(self, run, tagger, tmp_path, predicting):
        predicting(lambda text: [Span(0, end, text[:end], "LOC") for end in (3, 4)])
        pl.DataFrame({"note": (texts := [f"北京大{n}" for n in range(9)])}).write_csv(tmp_path / "new.csv")
        run("predict", tagger, "new.csv", "--column", "note", "--out", "p.csv")
        assert list(marks_of(tmp_path / "p.csv", target="prediction")) == texts


def as_doccano_exports(path):
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [{"id": id, **line, "Comments": []} for id, line in enumerate(lines, 1)]


class TestSuggest:
    POOL = tuple(f"{TEXT}{letter}" for letter in "abcdef")

    @pytest.fixture
    def suggested(self, run, tagger, tmp_path, predicting):
        """Return a function that writes all the pool, of which three texts have no entities, to a file."""
        predicting(lambda text: NESTED if text.startswith(TEXT) else [])
        texts = [*self.POOL, "店", "面", "汤"]
        write_json_lines(tmp_path / "pool.jsonl", [{"id": None, "text": text, "label": []} for text in texts])

        def write(name):
            assert run("suggest", tagger, "pool.jsonl", "--top", 9, "--out", name).exit_code == 0
            return tmp_path / name

        self.expected = {text: [span[:4] for span in NESTED] * (text in self.POOL) for text in texts}
        return write

    def test_the_rows_are_uncertain_unlike_each_other_and_unlabelled(self, tagger, predicting):
        predicting(lambda text: [Span(0, 1, text[0], "LOC", 0.5 if text[0] in "甲乙丙" else 0.99)])
        rows = [{"text": f"{letter * 6}{n}", "entities": []} for letter in "甲乙丁戊己" for n in range(10)]
        rows += [{"text": f"丙丙丙{n}", "entities": [[0, 1, "PER"]]} for n in range(10)]
        found = addnorm.load(tagger).suggest(rows, top=2)
        assert found.columns == ["row", "text", "prediction", "label"]
        assert sorted(text[0] for text in found["text"]) == ["乙", "甲"]
        assert [rows[row - 1]["text"] for row in found["row"]] == found["text"].to_list()

    def test_doccano_gets_utf16_offsets_and_fit_reads_them_back(self, suggested, tmp_path, notices):
        export = as_doccano_exports(path := suggested("next.jsonl"))
        marked = next(line for line in export if line["label"])
        assert marked["label"] == [[3, 5, "LOC"], [3, 7, "PER"], [5, 7, "LOC"]] and None not in marked.values()
        marked["label"] = [[2, 3, "ORG"]]
        corrected = self.expected | {marked["text"]: [(1, 2, "在", "ORG")]}
        assert marks_of(write_json_lines(tmp_path / "export.jsonl", export)) == corrected
        assert not said(notices, "was written by suggest")
        assert marks_of(path) == self.expected and said(notices, "next.jsonl was written by suggest")

    def test_label_studio_gets_predictions_and_only_submitted_tasks_come_back(self, suggested, tmp_path, notices):
        tasks = json.loads((path := suggested("next.json")).read_text(encoding="utf-8"))
        region = tasks[0]["predictions"][0]["result"][0]
        assert (region["from_name"], region["to_name"], region["type"]) == ("label", "text", "labels")
        assert region["value"] == {"start": 2, "end": 4, "text": "北京", "labels": ["LOC"]}
        export = [{"id": n, **task, "annotations": [{"result": [region]}] * (n < 5)} for n, task in enumerate(tasks)]
        (tmp_path / "export.json").write_text(json.dumps(export))
        assert marks_of(tmp_path / "export.json") == {task["data"]["text"]: [NESTED[0][:4]] for task in tasks[:5]}
        assert not said(notices, "was written by suggest")
        assert marks_of(path) == self.expected and said(notices, "next.json was written by suggest")

    @pytest.mark.parametrize("layout", ["entities", "own names", "conll"])
    def test_the_corrected_rows_join_a_first_file_of_another_layout(self, suggested, tmp_path, layout):
        entity = {"start_idx": 0, "end_idx": 1, "type": "PER", "entity": "好"}
        first = tmp_path / ("first.conll" if layout == "conll" else "first.jsonl")
        text, target = ("句子", "标注") if layout == "own names" else ("text", "entities")
        write_json_lines(first, [{text: f"好{letter}", target: [entity]} for letter in "饭菜"])
        if layout == "conll":
            first.write_text("好 B-PER\n饭 O\n\n好 B-PER\n菜 O\n", encoding="utf-8")
        expected = self.expected | {text: [(0, 1, "好", "PER")] for text in ("好饭", "好菜")}
        export = write_json_lines(tmp_path / "export.jsonl", as_doccano_exports(suggested("next.jsonl")))
        assert marks_of(first, export) == marks_of(export, first) == marks_of(first, suggested("a.json")) == expected
        assert marks_of(export, first, target="label" if layout == "conll" else target) == expected

    def test_a_spreadsheets_rows_count_once_their_target_is_filled(self, suggested, tmp_path):
        rows = csv_rows(suggested("next.csv").read_text(encoding="utf-8"))
        assert list(rows[0]) == ["row", "id", "text", "prediction", "label", "entity_LOC", "entity_PER"]
        assert rows[0]["entity_LOC"] == "北京; 大学" and {row["label"] for row in rows} == {""}
        rows[0]["label"] = rows[0]["prediction"]
        pl.DataFrame(rows).write_csv(tmp_path / "done.csv")
        first = write_json_lines(
            tmp_path / "first.jsonl", [{"text": f"好{n}", "label": [[0, 1, "PER"]]} for n in "饭菜面汤"]
        )
        assert set(marks_of(first, tmp_path / "done.csv")) - set(marks_of(first)) == {rows[0]["text"]}

    def test_neither_predictions_nor_classes_join_a_first_file_as_its_entities(self, run, tagger, tmp_path):
        first = write_json_lines(
            tmp_path / "a.jsonl", [{"text": f"好{n}", "ents": [[0, 1, "PER"]]} for n in "饭菜面汤"]
        )
        pl.DataFrame({"id": [1, 2], "text": ["好香", "差慢"], "label": "news"}).write_csv(tmp_path / "new.csv")
        run("predict", tagger, "new.csv", "--out", "p.csv")
        assert marks_of(first, tmp_path / "p.csv") == marks_of(first, tmp_path / "new.csv") == marks_of(first)

    def test_only_entities_are_written_for_label_studio(self, run, reviews_model, answerer, tmp_path):
        (tmp_path / "pool.csv").write_text("review\n好香\n差慢\n", encoding="utf-8")
        result = run("suggest", reviews_model, "pool.csv", "--out", "next.json")
        assert result.exit_code == 2 and "only for entities" in result.stderr and not (tmp_path / "next.json").exists()
        assert "or of entities" in run("suggest", answerer, "pool.csv").stderr


class TestAudit:
    @pytest.mark.parametrize(
        ("marks", "score", "description"),
        [
            ([(0, 2, "LOC"), (0, 4, "ORG")], 0.2, ""),
            ([(0, 4, "ORG")], 0.8, "missed: 北京 (LOC)"),
            ([(0, 2, "LOC"), (0, 4, "LOC")], 1 - 0.1 * 0.1, "type: 北京大学 (LOC) → 北京大学 (ORG)"),
            ([(0, 2, "LOC"), (0, 3, "ORG")], 1 - 0.025 * 0.1, "boundary: 北京大 (ORG) → 北京大学 (ORG)"),
            ([(0, 2, "LOC"), (0, 4, "ORG"), (4, 5, "PER")], 0.975, "spurious: 好 (PER)"),
        ],
    )
    def test_each_kind_of_mistake_is_named(self, marks, score, description):
        def spans(rows):
            return [Span(start, end, "北京大学好"[start:end], *rest) for start, end, *rest in rows]

        candidates = spans([(0, 2, "LOC", 0.8), (0, 4, "ORG", 0.9), (0, 4, "LOC", 0.1)])
        assert greatest_doubt(spans(marks), candidates) == (pytest.approx(score), description)

    def test_wrong_marks_come_first_and_a_spreadsheet_can_be_read(self, run, tmp_path, monkeypatch):
        rows = make_entities(30)
        right = {row["text"]: [Span(a, b, row["text"][a:b], kind, 0.9) for a, b, kind in row["label"]] for row in rows}
        right["好香的店"] = [Span(0, 2, "好香", "PER", 0.9)]

        def judge(problem, _):
            return problem.task, by_row(map(right.get, problem.train.whole.texts("text")))

        monkeypatch.setattr("addnorm.pipeline.audit.audit_entities", judge)
        rows[3:3] = [{"text": "还没标", "label": None}, {"text": "好香的店", "label": [[0, 1, "PER"], [3, 4, "LOC"]]}]
        first, second, *rest = csv_rows(run("audit", write_json_lines(tmp_path / "a.jsonl", rows)).stdout)
        assert list(first) == ["row", "text", "given", "suggested", "score", "doubt"] and len(rest) == 29
        assert (first["row"], first["given"], first["suggested"]) == ("5", "好 (PER); 店 (LOC)", "好香 (PER)")
        assert first["doubt"] == "boundary: 好 (PER) → 好香 (PER)" and second["doubt"] == ""
        found = addnorm.audit(rows, verbose=False).row(0, named=True)
        assert found["suggested"] == [{"text": "好香", "type": "PER", "start": 0, "end": 2, "confidence": 0.9}]
        assert [entity["text"] for entity in found["given"]] == ["好", "店"]

    def test_no_row_is_judged_by_its_own_marks(self, tiny_bert):
        tags = ["B-PER", "O", "O"]
        rows = [{"tokens": ["好", a, b], "tags": tags} for a in "今天的饭菜" for b in "送到了我们"]
        rows[7] = {"tokens": ["好", "汤", "店"], "tags": ["B-PER", "B-LOC", "O"]}
        found = addnorm.audit(rows, base=tiny_bert, quality="fast", verbose=False).filter(row=8).row(0, named=True)
        assert found["score"] > 0.5 and "LOC" not in [entity["type"] for entity in found["suggested"]]


def characters(parts, types=()):
    """Yield each character that is drawn, with the types of the marks around it."""
    for part in parts:
        if isinstance(part, str):
            yield from ((character, sorted(types)) for character in part)
        else:
            yield from characters(part["parts"], (*types, part["type"]))


class TestNesting:
    @given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 4), st.sampled_from("AB")), max_size=6))
    def test_every_character_is_drawn_once_inside_all_its_spans(self, places):
        text, spans = "😀bcdefghi", [Span(start, start + length, "", kind) for start, length, kind in places]
        expected = [(one, sorted(s.kind for s in spans if s.start <= at < s.end)) for at, one in enumerate(text)]
        assert list(characters(nested(dict(enumerate(text)), spans, 0, len(text)))) == expected

    def test_a_long_text_is_quoted_around_its_mistake(self):
        text = "a " * 500 + "b Zebulon" + " a" * 500
        quoter = Quoter.of(read_table({"text": ["a b"] * 9}, Settings()))
        found = marked_quotation(quoter, "text", text, 1000, {"given": [Span(1000, 1009, "", "PER")]})["given"]
        assert found == ["…", "a " * 50, {"type": "PER", "parts": ["b …"]}, (" a" * 96)[:191], "…"]

    def test_a_missed_inner_entity_is_a_mistake_of_its_own(self):
        truth = by_row([[span._replace(confidence=1.0) for span in NESTED[:2]]])
        scored = Tag(target="label").scored_predictions(by_row([NESTED[1:]]), truth)
        assert [(one.given, one.predicted, one.is_right) for one in scored] == [
            ("北京大学 (PER)", "北京大学 (PER)", True),
            ("", "大学 (LOC)", False),
            ("北京 (LOC)", "", False),
        ]

    def test_the_terminal_indents_an_inner_entity(self):
        spans = [*NESTED, Span(2, 3, "北", "PER", 1), Span(5, 7, "学生", "PER", 1)]
        record = {"prediction": Tag(target="label").decode(by_row([spans]))[0][0].to_list()}
        lines = [line.split("  ")[1:3] for line in pages.prediction(record).replace("    └", "  └└").splitlines()[1:]]
        assert [line[0] for line in lines] == ["北京大学", "└ 北京", "└└ 北", "└ 大学", "学生"]
