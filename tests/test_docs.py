"""The docs' examples, on stand-in files. Bases are swapped for a tiny one, and every run is cut to two steps."""

import ast
import re
import shlex
import shutil
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
import transformers
from conftest import (
    make_complaints,
    make_entities,
    make_homes,
    make_listings,
    make_pairs,
    make_questions,
    make_reviews,
    review_documents,
    save_bert,
    write_corpus,
    write_json_lines,
)

import addnorm
from addnorm.core.files import write_json
from addnorm.methods.probe.spec import DEFAULT_BASES

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
}
NOT_GUIDES = {"docs/architecture.md", "docs/benchmarks.md"}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NOT_RUN = re.compile(
    r"addnorm (demo|serve|compare|export .* onnx|predict \S+-onnx)|DATA|=A,B|--min-precision"
)  # Slow, only a pattern, or more than a model of two steps can promise.


def commands(page):
    lines = (line for kind, block in BLOCK.findall(PAGES[page]) if not kind for line in block.splitlines())
    return [line for line in lines if line.startswith("addnorm ")]


def write_files(folder):
    homes, reviews, pairs, complaints = make_homes(40), make_reviews(40), make_pairs(40), make_complaints(40)
    marks = {name: pl.col("label").str.contains(name).cast(int) for name in ("物流", "质量")}
    days = pl.int_range(96) // 2 + 20_000
    sales = pl.select(date=days.cast(pl.Date), shop=pl.Series(["a", "b"] * 48), sales=pl.int_range(96) % 7)
    tables = {
        "reviews.csv test.csv exports/a.csv exports/b.csv": reviews,
        "inbox.csv": make_reviews(80, 1).with_columns(label=pl.when(pl.int_range(80) < 30).then("label")),
        "inbox-unlabelled.csv": make_reviews(80, 1).drop("label"),
        "homes.csv new.csv": homes,
        "listings.xlsx": homes.rename({"price": "totalPrice"}),
        "customers.xlsx test-customers.xlsx new-customers.xlsx january.xlsx": homes.with_columns(
            gender=pl.int_range(40) % 3, SeniorCitizen=pl.int_range(40) % 2, Churn=pl.Series(["Yes", "No"] * 20)
        ),
        "sales.xlsx": sales[:88],
        "later-sales.xlsx": sales[88:],
        "pairs.tsv": pairs,
        "asked.csv questions.csv faq.csv": reviews.select(question="review", answer=pl.col("review").str.reverse()),
        "orders.xlsx": make_listings(40).with_columns(是否退货=reviews["label"]),
        "complaints.xlsx": complaints.select("review", 问题类型="label", 价格=pl.int_range(40) % 2, **marks),
    }
    (folder / "exports").mkdir()
    for names, table in tables.items():
        for path in (folder / name for name in names.split()):
            table.write_excel(path) if path.suffix == ".xlsx" else table.write_csv(
                path, separator=",\t"[path.suffix == ".tsv"]
            )
    for name in ("train.zh", "test.zh", "new.zh", "train.en", "test.en"):
        (folder / name).write_text("\n".join(pairs[name[-2:]]), encoding="utf-8")
    (folder / "train.conll").write_text("".join(f"{t[0]} B-PER\n{t[1]} O\n\n" for t in reviews["review"]), "utf-8")
    (folder / "news.txt").write_text("\n".join(f"{text}，张三" for text in reviews["review"][:60]), "utf-8")
    pl.DataFrame({"term": ["张三", "李四"], "type": "PER"}).write_excel(folder / "names.xlsx")
    write_json_lines(folder / "corrected.jsonl", make_entities(20))
    articles = [{"paragraphs": [{"context": row.pop("context"), "qas": [row]} for row in make_questions(20)]}]
    write_json(folder / "squad.json", {"data": articles})
    (folder / "texts").mkdir()
    for name in ("texts/a.txt", "novels.txt"):
        write_corpus(folder / name, review_documents(30))


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in PAGES[page] and page != "README.zh.md"])
def test_the_examples_run(run, tmp_path, monkeypatch, tiny_bert, reviews_model, page):
    write_files(tmp_path)
    shutil.copytree(tiny_bert, tmp_path / "google-bert" / "bert-base-chinese")
    shutil.copytree(tiny_bert, tmp_path / DEFAULT_BASES["Chinese"][0])
    tags = {"id2label": dict(enumerate(["O", "B-PER", "I-PER"]))}
    save_bert(tmp_path / "dslim" / "bert-base-NER", transformers.BertForTokenClassification, **tags)
    monkeypatch.setattr("addnorm.methods.finetune.method.default_base", lambda *_, **__: str(tiny_bert))
    if not any(re.search("--out reviews( |$)", line) for line in commands(page)):
        shutil.copytree(reviews_model, tmp_path / "reviews")
    for line in commands(page):
        words = shlex.split(re.sub(r" --time \w+", "", line), comments=True)[1:]
        words += ["--steps", "2", "--overwrite"] * (words[0] in ("fit", "pretrain"))
        words = ["0.5" if before == "--coverage" else word for before, word in pairwise(["", *words])]  # Few rows.
        result = run(*words, *["--help"] * bool(NOT_RUN.search(line)))  # Which still refuses a flag that is not there.
        assert result.exit_code == 0, f"{line}\n{result.stderr}"
    names = {"addnorm": addnorm}
    for kind, block in BLOCK.findall(PAGES[page]):
        if kind == "python" and "dask" not in block:  # test_streaming.py runs that one.
            exec(block.replace('time="15m"', "steps=2").replace("Classifier()", "Classifier(steps=2)"), names)


@pytest.mark.parametrize("page", sorted(PAGES.keys() - NOT_GUIDES))
def test_a_page_begins_with_a_command_and_what_it_prints(page):
    command, output = list(BLOCK.finditer(PAGES[page]))[:2]
    title, introduction = PAGES[page][: command.start()].strip().split("\n\n")
    assert title.startswith("# ")
    assert page.startswith("README") or len(re.findall(r"\.\s", introduction)) < 2  # At most two sentences.
    assert (command[1], output[1]) in {("", "text"), ("python", "text")}
    assert output[2].strip()
    assert not PAGES[page][command.end() : output.start()].strip()


def test_both_readmes_give_the_same_commands_and_links():
    assert commands("README.zh.md") == commands("README.md")
    links = [set(re.findall(r"\]\((docs/[\w-]+\.md[^)]*)\)", PAGES[page])) for page in ("README.md", "README.zh.md")]
    assert links[0] == links[1] >= {page for page in PAGES if page.startswith("docs/")}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", PAGES[page])):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_the_benchmarks_import_only_what_the_package_has(script):
    imports = [node for node in ast.walk(ast.parse(script.read_bytes())) if isinstance(node, ast.ImportFrom)]
    names = [(node.module, one.name) for node in imports if node.module.startswith("addnorm") for one in node.names]
    assert [(module, name) for module, name in names if not hasattr(import_module(module), name)] == []


def test_the_manual_names_everything_that_nn_exports():
    assert [name for name in addnorm.nn.__all__ if not re.search(rf"\b{name}\b", PAGES["docs/networks.md"])] == []
