"""Spans under any key names, and files that each write their spans, answers or labels in their own way."""

import json

import polars as pl
import pytest
from conftest import QUICK, labelled_rows_of, problem_of, said, write_json_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.text.entity_records import parse_entities
from addnorm.tasks.tag import Tag

CITIES, PLACES = ["长沙", "苏州", "厦门", "南京"], ["火车站", "博物馆", "图书馆"]


def sentence(n, lead=""):
    """Return a text, and the start, end, text and type of each of its entities."""
    city, place, at = CITIES[n % 4], PLACES[n % 3], len(lead) + 3
    return f"{lead}我们在{city}{place}等了{n}分钟。", [[at, at + 2, city, "CITY"], [at + 2, at + 5, place, "PLACE"]]


def targets(data, **given):
    problem = problem_of(data, few_labels=False, **given)
    return problem.train.whole.values(problem.task.target)


SPELLINGS = {
    "CCKS": lambda a, b, text, kind: {"label_type": kind, "overlap": 0, "start_pos": a, "end_pos": b},
    "CMeEE": lambda a, b, text, kind: {"start_idx": a, "end_idx": b - 1, "type": kind, "entity": text},
    "only a start": lambda a, b, text, kind: {"role": kind, "argument": text, "argument_start_index": a, "alias": []},
    "an offset as a string": lambda a, b, text, kind: {"kb_id": "7", "mention": text, "offset": str(a), "type": kind},
    "a length": lambda a, b, text, kind: {"category": kind, "offset": a, "length": b - a, "score": 0.9},
    "camel case": lambda a, b, text, kind: {"Type": kind, "Text": text, "BeginOffset": a, "EndOffset": b},
    "a pair": lambda a, b, text, kind: {"entity_type": kind, "name": text, "char_span": [a, b - 1], "tok_span": [0, 1]},
    "brat's JSON": lambda a, b, text, kind: {"id": "T1", "type": kind, "offsets": [[a, b]], "text": [text]},
    "brat's lists": lambda a, b, text, kind: ["T1", kind, [[a, b]]],
    "a list with the text": lambda a, b, text, kind: [text, kind, a, b],
    "PubAnnotation": lambda a, b, text, kind: {"id": "T1", "span": {"begin": a, "end": b}, "obj": kind},
    "Dataturks": lambda a, b, text, kind: {"label": [kind], "points": [{"start": a, "end": b - 1, "text": text}]},
    "spaCy": lambda a, b, text, kind: {"start": 0, "end": 1, "start_char": a, "end_char": b, "label": kind},
    "Prodigy": lambda a, b, text, kind: {"start": a, "end": b, "token_start": 0, "token_end": 0, "label": kind},
    "Rasa": lambda a, b, text, kind: {"start": a, "end": b, "value": "a synonym", "entity": kind},
    "a pipeline": lambda a, b, text, kind: {"entity_group": kind, "word": " ".join(text), "start": a, "end": b},
    "aspects": lambda a, b, text, kind: {"term": text, "polarity": kind, "from": a, "to": b},
    "Chinese keys": lambda a, b, text, kind: {"实体": text, "实体类型": kind, "起始位置": a, "结束位置": b},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("column", "target"), [("entities", "entities"), ("mention_list", None)])
def test_spans_under_other_keys_are_entities(spelling, column, target):
    rows = list(map(sentence, range(12)))
    records = [{"originalText": text, column: [SPELLINGS[spelling](*one) for one in spans]} for text, spans in rows]
    assert targets(records, target=target) == [spans for _, spans in rows]


def test_a_list_for_each_key_and_a_pipelines_tokens():
    columns = {"begin": [0, 3], "end": [2, 5], "label": ["PER", "LOC"]}
    tags = {0: "B-PER", 1: "I-PER", 3: "B-LOC", 4: "I-LOC"}
    tokens = [
        {"entity": tag, "index": at + 1, "word": "李雷在南京"[at], "start": at, "end": at + 1}
        for at, tag in tags.items()
    ]
    for cell in (columns, tokens):
        assert [one[:3] for one in parse_entities(cell, "李雷在南京")] == [(0, 2, "PER"), (3, 5, "LOC")]


ARGUMENT = {"role": "地点", "argument": "南京", "argument_start_index": 3}


@pytest.mark.parametrize(
    "record",
    [
        {"event_type": "到达", "trigger": "到", "trigger_start_index": 2, "arguments": [ARGUMENT, ARGUMENT]},
        {"event_type": "到达", "trigger": "到", "trigger_start_index": 2, "arguments": [ARGUMENT]},
        {"type": "位于", "head_start": 0, "head_end": 2, "tail_start": 3, "tail_end": 5},
        {"relation": "位于", "h": {"name": "李雷", "pos": [0, 2]}, "t": {"name": "南京", "pos": [3, 5]}},
        {"subject": "李雷", "predicate": "位于", "object": "南京"},
        {"start": 0, "end": 5, "speaker": "A", "text": "你好"},
        {"text": "南京", "answer_start": 3, "id": "a1"},
    ],
)
def test_other_records_are_not_entities(record):
    table = read_table([{"text": "李雷到南京", "label": [record]}] * 5, Settings())
    assert Tag.recognise(table, Settings()) is None


def test_offsets_that_count_tokens_are_refused():
    rows = [{"tokens": ["We", "chose", "New", "York"], "entities": [{"type": "LOC", "start": 2, "end": 4}]}] * 5
    with pytest.raises(AddnormError, match="offsets count characters"):
        addnorm.inspect(rows)


_JSON = st.recursive(
    st.none() | st.integers(-1, 5) | st.sampled_from(["", "李雷", "B-X", "2"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["start", "end", "pos", "type", "text", "word", "entities"]), inner, max_size=4
        )
    ),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_JSON)
def test_any_json_is_typed_entities_or_is_none(cell):
    assert all(one.kind and isinstance(one.start + one.end, int) for one in parse_entities(cell, "李雷到南京") or [])


def record(n, style, counts_utf16=False):
    text, spans = sentence(n, "😀😀")
    shifted = [(a + 2 * counts_utf16, b + 2 * counts_utf16, name, kind) for a, b, name, kind in spans]
    cell = [[a, b - (style == "inclusive"), kind] for a, b, _, kind in shifted]
    return {"text": text, "label": {k: {x: [[a, b - 1]]} for a, b, x, k in shifted} if style == "CLUENER" else cell}


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["exclusive", "inclusive", "CLUENER"]), st.booleans()), min_size=2, max_size=3)
)
def test_each_file_keeps_its_own_ends_and_its_own_count_of_an_emoji(tmp_path_factory, styles):
    folder = tmp_path_factory.mktemp("files")
    paths = [
        write_json_lines(folder / f"{part}.jsonl", [record(n, *style) for n in range(6 * part, 6 * part + 6)])
        for part, style in enumerate(styles)
    ]
    assert targets(paths) == [sentence(n, "😀😀")[1] for n in range(6 * len(styles))]


def test_validation_and_test_files_keep_their_own_ends(tmp_path):
    paths = [
        write_json_lines(tmp_path / f"{style}.jsonl", [record(n, style) for n in range(first, first + 6)])
        for first, style in ((0, "exclusive"), (6, "CLUENER"), (12, "inclusive"))
    ]
    model = addnorm.fit([record(n, "exclusive") for n in range(20, 30)], valid=paths, width=16, steps=1, **QUICK)
    assert labelled_rows_of(model, paths).values("label") == [sentence(n, "😀😀")[1] for n in range(18)]
    assert model.evaluate(paths)["types"]["CITY"]["entities"] == 18


def test_a_file_too_short_to_show_its_ends_follows_the_other_file(tmp_path, notices):
    long = write_json_lines(tmp_path / "a.jsonl", [record(n, "inclusive") for n in range(8)])
    short = write_json_lines(tmp_path / "b.jsonl", [{"text": "see AB1234 now", "label": [[4, 7, "CODE"]]}])
    assert targets([long, short])[-1] == [[4, 8, "AB12", "CODE"]] and said(notices, "b.jsonl", "other files")


def test_ends_that_fit_the_words_both_ways_need_the_choice():
    rows = [{"text": f"他在厦门市住了{n}年。", "label": [[2, 4, "LOC"]]} for n in range(8)]
    with pytest.raises(AddnormError, match=r"'厦门' or '厦门市'.*span_ends=exclusive"):
        addnorm.inspect(rows)
    assert [targets(rows, span_ends=ends)[0][0][2] for ends in ("exclusive", "inclusive")] == ["厦门", "厦门市"]


def test_a_file_that_marks_its_impossible_questions_does_not_speak_for_a_squad_file(tmp_path):
    def row(n):
        return {
            "question": f"第{n}次在哪里？",
            "context": sentence(n)[0],
            "answers": [{"text": CITIES[n % 4]}] * (n % 2),
        }

    marked = write_json_lines(tmp_path / "a.jsonl", [row(n) | {"is_impossible": n % 2 == 0} for n in range(6)])
    paragraphs = [{"context": row(n)["context"], "qas": [row(n)]} for n in range(6, 12)]
    (tmp_path / "b.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}), encoding="utf-8")
    assert [bool(answers) for answers in targets([marked, tmp_path / "b.json"])] == [False, True] * 6


def label_files(folder, *columns):
    paths = []
    for part, cells in enumerate(columns):
        rows = cells if isinstance(cells[0], dict) else [{"label": cell} for cell in cells]
        records = [{"x": (7 * n + part) % 11 / 2, **row} for n, row in enumerate(rows)]
        paths.append(write_json_lines(folder / f"{part}.jsonl", records))
    return paths


SETS = [["I/O"], ["cpu"], ["I/O", "cpu"], ["cpu", "disk"], ["disk"], ["I/O", "disk"]] * 2
OTHERS = [["net", "web"], ["dns", "net"], ["dns", "web"], ["dns", "net", "web"], ["cpu", "net"]] * 2


@pytest.mark.parametrize(
    ("first", "second", "spell"),
    [
        ("|".join, OTHERS, "/".join),
        ("|".join, OTHERS, "，".join),
        (list, OTHERS, "/".join),
        (list, [["I/O"], ["cpu"]], "".join),
        ("|".join, [["I/O"], ["A/V"], ["A/V"]], "".join),
    ],
)
def test_each_file_has_its_own_label_separator(tmp_path, first, second, spell):
    assert targets(label_files(tmp_path, list(map(first, SETS)), list(map(spell, second)))) == SETS + second


def test_a_test_file_is_not_split_by_a_separator_that_is_in_a_label(tmp_path):
    paths = label_files(tmp_path, list(map("|".join, SETS)), list(map("/".join, OTHERS)))
    model = addnorm.fit(paths, steps=1, verbose=False)
    assert labelled_rows_of(model, paths).values("label") == SETS + OTHERS
    assert labelled_rows_of(model, pl.DataFrame({"x": [1.0], "label": ["I/O"]})).values("label") == [["I/O"]]


def test_one_file_may_have_ticks_and_another_zeros_and_ones(tmp_path):
    sets = [["a"], ["b"], ["a", "b"]] * 3
    ticks = [{name: "√" if name in row else None for name in "ab"} for row in sets]
    numbers = [{name: int(name in row) for name in "ab"} for row in sets]
    assert targets(label_files(tmp_path, ticks, numbers), target="a,b") == sets * 2


def test_one_file_may_have_lists_of_one_class_and_another_the_classes(tmp_path):
    assert targets(label_files(tmp_path, [["yes"], ["no"]] * 4, ["yes", "no"] * 4)) == ["yes", "no"] * 8


def test_vectors_of_zeros_and_ones_do_not_join_named_labels(tmp_path):
    with pytest.raises(AddnormError, match=r"1\.jsonl, column 'label' has a 0 or a 1 for each of 3 labels"):
        addnorm.inspect(label_files(tmp_path, SETS, [[0, 1, 1], [1, 0, 0]]))
