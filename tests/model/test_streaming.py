"""`predict` in chunks, against the same files read whole."""

import csv
import gzip
import io
import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from conftest import RELEASED, said, write_json_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import addnorm
from addnorm.core import progress
from addnorm.core.config import Settings
from addnorm.core.notices import collect
from addnorm.data.io import limits, write
from addnorm.data.io.chunks import Reader
from addnorm.data.io.read import read_table
from addnorm.model import stream
from addnorm.model.predicting import results_of

COLUMNS = ["shop", "price", "day", "paid"]


@contextmanager
def chunks_of(rows, *, block=limits.BLOCK_BYTES, census=stream.CENSUS_CELLS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CHUNK_ROWS", rows)
        patch.setattr(limits, "BLOCK_BYTES", block)
        patch.setattr(stream, "CENSUS_CELLS", census)
        patch.setattr(stream, "FEWEST_CENSUS_CELLS", 0)
        yield


def make_orders(count, seed=0):
    rng = np.random.default_rng(seed)
    shops, prices = rng.choice(["001", "002", "北京"], count), rng.uniform(900, 3000, count).round(1)
    days = [f"2024-{month:02}-{day:02}" for month, day in rng.integers(1, 13, (count, 2))]
    paid = rng.choice(["yes", "no"], count)
    return pl.DataFrame(dict(zip(COLUMNS, [shops, prices, days, paid], strict=True)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    orders, out = make_orders(120), tmp_path_factory.mktemp("models") / "orders"
    orders = orders.with_columns(y=np.random.default_rng(0).normal(size=len(orders)))
    addnorm.fit(orders, "y", out=out, steps=2, hidden=[8], activation="relu", report=False, verbose=False)
    return out


@pytest.fixture(scope="module")
def model(folder):
    found = addnorm.load(folder)
    assert [found.columns[name] for name in COLUMNS] == ["category", "number", "date", "category"]
    return found


def save(path, rows, separator=",", encoding="utf-8", header=COLUMNS):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([header, *rows])
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def outcome(predict):
    """The frame and the notices, or else the error."""
    with collect(muted=True) as notices:
        try:
            return predict(), sorted(notices)
        except addnorm.AddnormError as error:
            return None, [error.message]


def streamed(model, paths, **reading):
    job = model.inference.job(reading)
    return pl.concat(results.frame for results in results_of(job, stream.open_stream(job, paths)))


def assert_same_as_whole(model, paths, rows, *, census=stream.CENSUS_CELLS, **reading):
    expected, notices = outcome(lambda: model.predict(paths, **reading))
    with chunks_of(rows, census=census):
        found, given_notices = outcome(lambda: streamed(model, paths, **reading))
    assert given_notices == notices
    if expected is not None:
        assert_frame_equal(found, expected, rel_tol=1e-4, abs_tol=1e-5)
    return notices


CELLS = st.sampled_from(["", " ", "a", "好", "1", "1,5", "a;b", 'say "x"', "two\nlines", "\r\n", '="007"', '"', "a\tb"])
ODD_LINES = st.sampled_from(
    ["", ",,", "x,y,z", "合计,12,", '1, "a\nb" ,c', '="01",2,3', "1,2", "1,2,3,", "1,2,3,4", '1,"a']
)


@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3) | ODD_LINES, max_size=12),
    top=st.sampled_from(["x,y,z", "报表\n\nx,y,z", "x,y,z,", "sep=,\nx,y,z", "1,2,3"]),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gb18030", "utf-16"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 5),
    block=st.integers(8, 40),
)
def test_any_chunks_of_a_text_file_make_up_its_table(
    tmp_path_factory, rows, top, separator, encoding, end, size, block
):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end)
    for row in [*top.split("\n"), *rows]:
        text.write(row.replace(",", separator) + end) if isinstance(row, str) else writer.writerow(row)
    (path := tmp_path_factory.mktemp("text") / "a.csv.gz").write_bytes(gzip.compress(text.getvalue().encode(encoding)))

    def numbered(tables):
        return [(place, row) for one in tables for place, row in zip(one.places, one.frame.to_dicts(), strict=True)]

    expected = outcome(lambda: numbered([read_table(path, Settings(), ["y"])]))
    with chunks_of(size, block=block):
        assert outcome(lambda: numbered(Reader(None, Settings(), ["y"]).streamed(path)())) == expected


SPELLINGS = {  # A file mostly keeps to one list for each column.
    "shop": [["001", "002", "北京"], ["1", "2", ""], ["北京", "上海", "a", "b", "c"]],
    "price": [
        ["1.234", "2.000", "1500"],
        ["1234,5", "1.234,5", "2.000"],
        ["1,234", "2,000", ""],
        ["1234.5", "999", "NA"],
        ["0.2万", "1500", "0.1万"],
        ["面议", "$1500", "900000"],
    ],
    "day": [
        ["01/02/2024", "03/03/2024"],
        ["25/03/2024", "01/02/2024"],
        ["03/25/2024", "?"],
        ["2024-03-05", "1.2.2024"],
    ],
    "paid": [["yes", "no"], ["1", "0"], ["T", "T", "F"], ["是", "否", ""]],
}


def random_file(path, rng, count):
    def column(lists):
        usual, other = (lists[place] for place in rng.integers(len(lists), size=2))
        return [str(rng.choice(other if rng.random() < 0.08 else usual)) for _ in range(count)]

    frame = pl.DataFrame({name: column(lists) for name, lists in SPELLINGS.items()})
    frame = frame.with_columns(extra=pl.int_range(count)) if rng.random() < 0.3 else frame
    if (suffix := rng.choice([".csv", ".csv", ".jsonl", ".parquet"])) == ".csv":
        frame.write_csv(path.with_suffix(suffix), separator=str(rng.choice([",", ";"])))
    else:
        (frame.write_ndjson if suffix == ".jsonl" else frame.write_parquet)(path.with_suffix(suffix))
    return path.with_suffix(suffix)


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), counts=st.lists(st.integers(3, 14), min_size=1, max_size=3), size=st.integers(2, 9))
def test_any_chunk_size_gives_the_predictions_and_the_notices_of_the_whole(model, tmp_path_factory, seed, counts, size):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("files")
    assert_same_as_whole(model, [random_file(folder / str(n), rng, count) for n, count in enumerate(counts)], size)


def prices(*cells):
    return [["001", cell, "2024-03-05", "yes"] for cell in cells]


DISTINCT = [f"{number / 1000:.3f}" for number in range(1001, 1031)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (prices(*["面议"] * 15, *range(1000, 1015)), "no number in 15 cells"),
        (prices(*range(1000, 1014), *["面议"] * 16), "most cells cannot be read"),
        (prices(*range(900_000, 900_015), *range(1000, 1015)), "15 values, such as 900000"),
        (prices(*range(1000, 1014), *range(900_000, 900_016)), "on another scale"),
        (prices(*range(3100, 3116), *range(2000, 2014)), "16 values, such as 3100"),
    ],
)
def test_a_majority_of_one_row_decides_even_in_a_thinned_census(model, tmp_path, rows, expected):
    assert said(assert_same_as_whole(model, [save(tmp_path / "a.csv", rows)], 15, census=3), expected)


def test_the_last_cell_decides_how_the_first_is_read(model, tmp_path):
    rows = [["001", cell, "01/02/2024", "T"] for cell in DISTINCT] + [["001", "1234,5", "25/02/2024", "F"]]
    plain = {"shop": "001", "price": 1001, "day": "2024-02-01", "paid": "yes"}
    with chunks_of(15, census=3):
        found = streamed(model, [save(tmp_path / "a.csv", rows, ";")])
    assert found["prediction"][0] == pytest.approx(model.predict(plain)["prediction"][0], rel=1e-4)


def test_a_groups_name_is_carried_into_the_next_chunk(model, tmp_path):
    rows = [[shop * (row == 0), 1000 + row, "2024-03-05", "no"] for shop in ("北京", "002") for row in range(5)]
    assert said(assert_same_as_whole(model, [save(tmp_path / "a.csv", rows)], 4), "copied into the other rows")


def test_json_types_are_those_of_the_whole_file(run, folder):
    more = [{"a": 1, "b": 1, "c": None}, {"a": 2, "b": 2, "c": None}, {"a": 2.5, "b": "x", "c": True, "d": [1]}]
    records = [order | extra for order, extra in zip(make_orders(3).to_dicts(), more, strict=True)]
    write_json_lines(Path("a.jsonl"), records)
    with chunks_of(2):
        run("predict", folder, "a.jsonl", "--out", "p.parquet")
        run("predict", folder, "a.jsonl", "--out", "p.jsonl.gz")
    columns = {"a": [1.0, 2.0, 2.5], "b": ["1", "2", "x"], "c": [None, None, True], "d": [None, None, "[1]"]}
    assert_frame_equal(pl.read_parquet("p.parquet").select(list(columns)), pl.DataFrame(columns))
    with gzip.open("p.jsonl.gz") as file:
        assert [json.loads(line)["b"] for line in file] == [1, 2, "x"]


def test_a_key_that_a_whole_chunk_lacks_is_ranked_and_written_to_a_sheet(run, folder):
    write_json_lines(Path("a.jsonl"), [*make_orders(4).to_dicts(), make_orders(1).row(0, named=True) | {"late": 1.5}])
    with chunks_of(2):
        run("predict", folder, "a.jsonl", "--out", "p.xlsx")
        ranked = json.loads(run("predict", folder, "a.jsonl", "--top", 5, "--json").stdout)["predictions"]
    assert [row[4] for row in openpyxl.load_workbook("p.xlsx").active.values] == ["late", *[None] * 4, 1.5]
    assert {one["row"]: one["late"] for one in ranked} == {1: None, 2: None, 3: None, 4: None, 5: 1.5}


def test_records_that_are_far_longer_than_their_cells_come_back_as_written(run, folder, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_SIZE", 2000)
    lines = [
        json.dumps(order)[:-1] + " " * 1200 + f', "n": {n}.50}}' for n, order in enumerate(make_orders(6).to_dicts())
    ]
    for name in ("a.jsonl", "b.jsonl"):
        Path(name).write_text("\n".join(lines))
    with chunks_of(8):
        run("predict", folder, "a.jsonl", "b.jsonl", "--out", "p.csv")
    assert pl.read_csv("p.csv", infer_schema=False)["n"].to_list() == [f"{n}.50" for n in range(6)] * 2


@pytest.mark.parametrize("encoding", ["gb18030", "big5"])
def test_a_few_chinese_cells_among_many_ascii_rows_show_the_encoding(tmp_path, encoding):
    rows = [["技術支援" if n % 100 == 50 else "Sales", n, "2024-03-05", "yes"] for n in range(1000)]
    table = read_table(save(tmp_path / "a.csv", rows, encoding=encoding), Settings())
    assert table.strings("shop").to_list() == [row[0] for row in rows]


def test_underscores_and_excels_locks_lose_no_rows_in_silence(run, folder):
    Path("in/_temporary").mkdir(parents=True)
    for name in ("a.csv", "_b.csv", "_temporary/c.csv", "~$a.csv"):
        make_orders(2).write_csv(Path("in", name))
    found = json.loads(run("predict", folder, "in", "--json").stdout)
    assert found["rows"] == 4 and said(found["warnings"], "_temporary")
    assert json.loads(run("predict", folder, "in/*.csv", "--json").stdout)["rows"] == 4


@pytest.fixture
def orders(run):
    """A folder of three files with 5 rows each. Returns all the rows."""
    rows = make_orders(15, seed=1).with_columns(note=pl.Series(["=1+1", "007", "a"] * 5))
    Path("in/later").mkdir(parents=True)
    rows[:5].write_csv("in/a.csv")
    rows[5:10].write_excel("in/b.xlsx")
    rows[10:].write_parquet("in/later/c.parquet")
    return rows


FILES = [str(Path(name)) for name in ("in/a.csv", "in/b.xlsx", "in/later/c.parquet")]


def test_a_folder_gives_its_tables_in_order_and_never_an_earlier_output(run, folder, model, orders):
    for name, text in {"_SUCCESS": "", "README.txt": "About", "empty.csv": ",".join(COLUMNS)}.items():
        Path("in", name).write_text(text)
    with chunks_of(4):
        assert run("predict", folder, "in", "--out", "in/monday.xlsx").exit_code == 0
        Path("in/p.csv").write_text("mine")
        assert "never written over" in run("predict", folder, "in", "--out", "in/p.csv", "--overwrite").stderr
        Path("in/p.csv").unlink()
        run("predict", folder, "in/a.csv", "--out", "in/p.csv")
        notes = json.loads(run("predict", folder, "in", "--out", "in/p.csv", "--json").stdout)["warnings"]
    found = pl.read_csv("in/p.csv", schema_overrides={"shop": pl.String})
    assert [name.split(" (")[0] for name in found["file"]] == np.repeat(FILES, 5).tolist()
    assert found["note"].to_list() == ["'=1+1", "007", "a"] * 5
    np.testing.assert_allclose(found["prediction"], model.predict(orders)["prediction"], rtol=1e-4)
    assert all(said(notes, part) for part in ("README.txt", "empty.csv", "2 earlier outputs", "before 5 cells"))
    assert [row[5] for row in openpyxl.load_workbook("in/monday.xlsx").active.values] == ["note", *orders["note"]]


def test_top_ranks_the_rows_of_all_the_files(run, folder, model, orders):
    with chunks_of(2):
        found = json.loads(run("predict", folder, "in/**/*.*", "--top", 3, "--explain", "--json").stdout)["predictions"]
    whole = model.predict(orders, explain=True).with_row_index().sort("prediction", descending=True)[:3]
    assert [(one["file"].split(" (")[0], one["row"]) for one in found] == [
        (FILES[n // 5], n % 5 + 1) for n in whole["index"]
    ]
    assert [one["explanation"][0]["input"] for one in found] == [row[0]["input"] for row in whole["explanation"]]


def test_an_error_names_the_file_and_the_line_and_prints_no_rows(run, folder, orders):
    save(Path("in/z.csv"), [*prices(*range(1000, 1008)), [1, 2, 3, 4, 5]])
    with chunks_of(4):
        result = run("predict", folder, "in")
    assert (result.exit_code, result.stdout) == (2, "") and "z.csv, line 10" in result.stderr


def test_too_many_rows_for_excel_are_refused_before_any_is_predicted(run, folder, orders, monkeypatch):
    monkeypatch.setattr(write, "_EXCEL_ROWS", 14)
    monkeypatch.setattr("addnorm.model.predicting._predict", None)
    with chunks_of(4):
        assert "Excel holds 14 rows" in run("predict", folder, "in", "--out", "p.xlsx").stderr


@pytest.mark.parametrize(("stop", "out"), [(signal.SIGINT, "p.csv"), (signal.SIGTERM, "p.parquet")])
def test_a_stopped_job_leaves_the_earlier_output(run, folder, orders, monkeypatch, stop, out):
    Path(out).write_text("earlier")
    shown = progress.JobBar.show
    monkeypatch.setattr(
        progress.JobBar,
        "show",
        lambda bar, doing, done: (
            signal.raise_signal(stop) if doing == "predicting" and done > 8 else shown(bar, doing, done)
        ),
    )
    with chunks_of(4):
        assert run("predict", folder, "in", "--out", out, "--overwrite").exit_code in (1, 128 + stop)
    assert Path(out).read_text() == "earlier" and sorted(map(str, Path().iterdir())) == ["in", out]


def test_one_bar_counts_the_rows_of_the_whole_job(run, folder, orders, monkeypatch):
    shown = []
    monkeypatch.setattr(progress.StatusLine, "show", lambda line, _, text: shown.append((line, text())))
    with chunks_of(5):
        run("predict", folder, "in")
    lines, texts = zip(*(one for one in shown if one[1].startswith("predicting")), strict=True)
    assert len(set(lines)) == 1 and list(dict.fromkeys(texts)) == [f"predicting {n}/15 rows" for n in (5, 10, 15)]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("format-6/text-classify", ["好" * 700, "", "差", "", "慢" * 700]),
        ("format-3/translate", ["一二三。", "", "四五。"]),
    ],
)
def test_a_file_of_lines_gives_each_notice_once(tmp_path, name, lines):
    (path := tmp_path / "a.txt").write_text("\r\n".join(lines), encoding="utf-16")
    assert_same_as_whole(addnorm.load(RELEASED / name), [path], 2)


def test_masks_are_missed_only_if_no_chunk_has_one(tmp_path):
    model = addnorm.load(RELEASED / "format-2/pretrain")
    for texts, expected in [(["一", "丁", "一[MASK]"], "in 2 texts"), (["一", "丁", "七"], "[MASK]")]:
        path = write_json_lines(tmp_path / "a.jsonl", [{"text": text} for text in texts])
        assert said(assert_same_as_whole(model, [path], 2), expected)


SHARED_JOBS = """
import os, sys
from addnorm.cli.main import app
from addnorm.data.io import limits
from addnorm.model import predicting
limits.CHUNK_ROWS, predict, rank = 2, predicting._predict, os.environ["RANK"]
predicting._predict = lambda *job: print("chunk of rank", rank, file=sys.stderr) or predict(*job)
assert not app(["predict", *sys.argv[1:], "--out", "two.csv", "--json"], standalone_mode=False)
assert "torch" not in sys.modules
if rank == "1":
    predicting._predict = lambda *_: os._exit(9)
app(["predict", *sys.argv[1:], "--out", "lost.csv"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="starts torchrun")
def test_two_processes_write_the_file_of_one_and_nothing_if_one_dies(run):
    bundle = RELEASED / "format-7/bundle-by-time"
    rows = pl.DataFrame(json.loads((bundle / "expected.json").read_bytes())["rows"])
    rows = rows.sample(7, with_replacement=True, seed=0)
    rows[:3].write_csv("a.csv")
    rows[3:].write_ndjson("b.jsonl")
    Path("jobs.py").write_text(SHARED_JOBS)
    with chunks_of(2):
        alone = json.loads(run("predict", bundle, "a.csv", "b.jsonl", "--out", "one.csv", "--json").stdout)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--rdzv-backend", "c10d", "--local-addr", "127.0.0.1"]
    result = subprocess.run(
        [sys.executable, *launch, "jobs.py", bundle, "a.csv", "b.jsonl"], capture_output=True, text=True, timeout=100
    )
    assert json.loads(result.stdout) == alone | {"out": "two.csv"}
    assert Path("two.csv").read_bytes() == Path("one.csv").read_bytes()
    assert result.stderr.count("chunk of rank 1") == 2
    assert result.returncode and not list(Path().glob("*lost*"))


def test_the_manuals_dask_program_predicts_in_other_processes_as_addnorm_does(run):
    shutil.copytree(bundle := RELEASED / "format-6/bundle", "reviews-onnx")
    rows = pl.DataFrame(json.loads((bundle / "expected.json").read_bytes())["rows"])
    Path("exports").mkdir()
    for name, part in {"a": rows[:2], "b": rows[:0], "c": rows[2:]}.items():
        part.write_csv(f"exports/{name}.csv")
    manual = (Path(__file__).parents[2] / "docs/large-data.md").read_text("utf-8")
    program = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    in_processes = "import dask; dask.config.set(scheduler='processes', num_workers=1)\n"
    subprocess.run([sys.executable, "-c", in_processes + program], check=True)
    expected = addnorm.load(bundle).predict(rows)
    assert_frame_equal(pl.read_parquet("scored/*.parquet").select(expected.columns), expected, abs_tol=1e-5)


def test_a_users_own_folder_is_read_though_its_name_starts_with_an_underscore(run, folder):
    Path("in/_2025").mkdir(parents=True)
    for name in ("a.csv", "_2025/b.csv"):
        make_orders(2).write_csv(Path("in", name))
    assert json.loads(run("predict", folder, "in", "--json").stdout)["rows"] == 4
