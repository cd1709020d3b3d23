"""From files to sentences, a vocabulary and the token cache."""

import gzip
import json
import os
import subprocess
import sys
import textwrap

import polars as pl
import pytest
from conftest import make_documents, problem_of, said, write_corpus
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.corpus.reader import Corpus
from addnorm.data.io import limits
from addnorm.data.text.sentences import split_sentences
from addnorm.data.text.stats import END, CorpusStats
from addnorm.data.text.vocabulary import learn_vocabulary

DOCUMENTS = [["今天下雨。", "我没出门。"], ["他来了。", "我们吃饭。", "很好。"]]
LINES = [*DOCUMENTS[0], END, *DOCUMENTS[1], END]
CLEAN = "今天下雨。\n我没出门。\n\n他来了。\n我们吃饭。\n很好。\n"


def lines(data, **settings):
    return list(Corpus.open(data, Settings.of(settings)).lines())


def corpus_problem(data, **settings):
    return problem_of(data, corpus=True, **settings)


@pytest.mark.parametrize(
    "marked",
    [
        "他说：“好。”|价格3.5元！",
        "真的吗？！|不会吧……我不信。|「走吧。」|她说",
        "好吃!|下次再来.|见 a.com/b?c=1 和3.5版",
        "“好！”，他说。|（完。）|再见",
        'Dr. Lee paid $3.50 in the U.S. on Jan. 5.| "Why?" she asked.| He left (quickly).| Done',
        "1. First item",
    ],
)
def test_sentences_end_where_a_reader_ends_them(marked):
    assert split_sentences(marked.replace("|", "")) == marked.split("|")


@given(st.text('好。！.!? ”"aA3…'))
def test_splitting_loses_nothing(line):
    pieces = split_sentences(line)
    assert "".join(pieces) == line and all(pieces)


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.txt", CLEAN.encode("utf-8-sig"), {}),
        ("a.TXT", CLEAN.replace("\n", "\r\n").encode(), {}),
        ("a.txt", CLEAN.replace("\n", "\r").encode(), {}),
        ("a.txt", ("\n \n" + CLEAN.replace("\n\n", "\n\u3000\n\t\n\n") + "\n\n").encode(), {}),
        ("a.txt", ("\t" + CLEAN.replace("\n", "\n\t")).encode(), {}),
        ("wiki_00", CLEAN.rstrip().encode(), {}),
        ("wiki_01", b"\n".join(json.dumps({"id": "1", "text": "\n".join(one)}).encode() for one in DOCUMENTS), {}),
        ("a.txt.gz", gzip.compress(CLEAN.encode()), {}),
        ("a.txt", CLEAN.encode("gbk"), {"encoding": "gbk"}),
        ("a.txt", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (
            "a.csv",
            'id,正文\n1,"今天下雨。\r\n我没出门。"\n2,\n3,"他来了。\n\n我们吃饭。\n很好。"'.encode("gbk"),
            {"encoding": "gbk"},
        ),
        (
            "a.jsonl.gz",
            gzip.compress('{"t":"今天下雨。\\n我没出门。"}\n{"t":"他来了。\\n我们吃饭。\\n很好。"}'.encode()),
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path, name, content, settings):
    (tmp_path / name).write_bytes(content)
    assert lines(tmp_path / name, **settings) == LINES


def test_a_folder_is_read_in_order_and_each_file_ends_a_document(tmp_path, notices, pretrained):
    (tmp_path / "b").mkdir()
    write_corpus(tmp_path / "b" / "2.md", DOCUMENTS[1:])
    write_corpus(tmp_path / "1.txt", DOCUMENTS[:1])
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8")
    (tmp_path / "meta.csv").write_text("id,year\n1,2020\n2,2021\n")
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    addnorm.load(pretrained).save(tmp_path / "model")
    assert lines(tmp_path) == lines([tmp_path, tmp_path / "1.txt"]) == LINES
    assert said(notices, "passed over", "photo.jpg") and said(notices, "more than once")
    assert said(notices, "meta.csv", "no column of text")


def test_documents_can_be_lines_or_files(tmp_path):
    path = write_corpus(tmp_path / "a.txt", DOCUMENTS)
    assert lines(path, documents="file") == [*DOCUMENTS[0], *DOCUMENTS[1], END]
    assert lines(path, documents="line") == [part for line in LINES if line for part in (line, END)]


@pytest.mark.parametrize("length", [9, 10, 11, 20])
def test_a_line_that_is_read_in_parts_does_not_end_its_document(tmp_path, monkeypatch, length):
    monkeypatch.setattr(limits, "LONGEST_LINE", 10)
    found = lines(write_corpus(tmp_path / "a.txt", [["好" * length, "再见"], ["完"]]))
    assert "".join(line or "|" for line in found) == "好" * length + "再见|完|"


@pytest.mark.parametrize(
    "sentence",
    ["第{}天，我们从 city 出发，一直走到了很远的地方才停下来。", "On day {} we left the city, and walked until dark. "],
)
def test_wrapped_lines_are_joined_again(tmp_path, sentence):
    paragraphs = ["".join(sentence.format(n) for n in range(count)).strip() for count in (9, 14, 20)]
    paragraphs = [text.replace(" city ", "城") if "。" in text else text for text in paragraphs]
    path = write_corpus(tmp_path / "a.txt", [textwrap.wrap(text, 45) for text in paragraphs])
    assert lines(path) == [part for text in paragraphs for part in (text, END)]


def test_a_large_json_lines_file_is_read_in_pieces_and_a_huge_table_is_refused(tmp_path, monkeypatch):
    table = pl.DataFrame({"id": range(9), "text": ["\n".join(lines) for lines in make_documents(9)]})
    table.write_ndjson(tmp_path / "a.jsonl")
    table.write_csv(tmp_path / "a.csv")
    expected = lines(tmp_path / "a.csv")
    monkeypatch.setattr("addnorm.data.text.text_tables._PIECE_CHARACTERS", 100)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(limits, "LONGEST_LINE", 20)
    assert lines(tmp_path / "a.jsonl") == expected
    with pytest.raises(AddnormError, match="past the limit"):
        lines(tmp_path / "a.csv")


def test_a_validation_file_inside_the_corpus_folder_is_not_trained_on(tmp_path, notices):
    write_corpus(tmp_path / "train.txt", make_documents(30))
    test = write_corpus(tmp_path / "test.txt", make_documents(7, seed=1))
    assert addnorm.inspect(tmp_path, valid=test)["split"] == {"train": 30, "valid": 7}
    assert said(notices, "left out of the training text")
    assert addnorm.inspect(test, valid=test)["on_training_rows"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_a_txt_file_with_columns_is_still_a_table(tmp_path, encoding):
    (tmp_path / "a.txt").write_text(
        "score\treview\n" + "".join(f"{n}\t第{n}次来了，上菜不错。\n" for n in range(30)), encoding
    )
    assert addnorm.inspect(tmp_path / "a.txt")["columns"]["review"]["type"] == "text"
    assert lines(tmp_path / "a.txt")[:2] == ["第0次来了，上菜不错。", END]
    (tmp_path / "b.txt").write_text("good food, nice staff\n" * 30)
    assert addnorm.inspect(tmp_path / "b.txt")["task"] == "pretrain"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "好。\n".encode() * 90_000 + b"\xff\n", "a.txt, line 90001: .*--encoding"),
        ("a.txt", "plain words".encode("utf-16-le"), "NUL .*utf-16"),
        ("a.txt", b" \n\n", "no text"),
        ("a.txt", "\u200b\n\n\u200b".encode(), "invisible"),
        ("a.gz", gzip.compress(CLEAN.encode())[:-9], "not a whole gzip"),
        ("a.docx", b"PK", "not plain text"),
        ("a.csv", b"a,b\n1,2\n3,4\n", "--column"),
        ("a.csv", b"label\n1\n0\n1\n", "no text in 'label'"),
    ],
    ids=range(8),
)
def test_a_corpus_that_cannot_work_is_refused_with_the_reason(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AddnormError, match=message):
        addnorm.pretrain(tmp_path / name, out=tmp_path / "m", verbose=False)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_inspect_counts_what_is_there(tmp_path, tiny_bert):
    documents = [["今天的饭菜很好。我们吃。", "“汤”还是咸"]] * 10 + [["\u200b"]]
    facts = addnorm.inspect(write_corpus(tmp_path / "a.txt", documents), base=tiny_bert)
    assert [facts[key] for key in ("documents", "sentences", "tokens", "allows_pairs")] == [10, 30, 180, True]
    assert facts["unknown_characters"] == {"。": 20, "“": 10, "”": 10}
    assert facts["unknown_rate"] == pytest.approx(40 / 180)
    assert facts["estimated_seconds"] > 0
    assert said(facts["warnings"], "1 document with no visible text") and said(facts["warnings"], "'。'", "[UNK]")


def test_text_that_the_base_mostly_cannot_read_is_refused(corpus, tiny_bert):
    with pytest.raises(AddnormError, match=r"not in the vocabulary.*add_characters"):
        addnorm.inspect(corpus, base=tiny_bert)


def test_one_document_is_cut_into_sections_with_a_notice(tmp_path, notices):
    found = corpus_problem(
        write_corpus(tmp_path / "a.txt", [[line for lines in make_documents(200) for line in lines]])
    )
    assert (
        "nsp" in found.task.heads
        and len(found.valid) >= 2
        and said(notices, "has 1 document", "sections", "documents=line")
    )


def test_a_blank_line_after_every_sentence_is_noticed(tmp_path, notices):
    path = write_corpus(tmp_path / "a.txt", [[line] for lines in make_documents(60) for line in lines])
    assert corpus_problem(path).task.heads == ("mlm",) and said(
        notices, "masked LM alone", "single sentence", "documents=file"
    )
    with pytest.raises(AddnormError, match="single sentence"):
        corpus_problem(path, nsp=True)
    assert "nsp" in corpus_problem(path, documents="file").task.heads


def test_the_cache_is_reused_until_the_text_changes_or_it_is_damaged(tmp_path):
    path = write_corpus(tmp_path / "a.txt", make_documents(10))
    first = corpus_problem(path).train.cache
    written = (first.folder / "tokens").stat().st_mtime_ns
    assert (corpus_problem(path).train.cache.folder / "tokens").stat().st_mtime_ns == written
    tokens = first.mapped("tokens").tolist()
    (first.folder / "tokens").write_bytes(b"")
    assert corpus_problem(path).train.cache.mapped("tokens").tolist() == tokens
    assert corpus_problem(write_corpus(path, make_documents(10)[::-1])).train.cache.mapped("tokens").tolist() != tokens


def test_old_cache_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path))
    old, other = corpus_problem({"text": ["一。二。"]}).train.cache.folder, tmp_path / "corpora" / "mine"
    other.mkdir()
    for folder in (old, other):
        os.utime(folder, (0, 0))
    corpus_problem({"text": ["三。四。"]})
    assert other.exists() and not old.exists()


def test_special_tokens_in_a_corpus_are_only_text():
    cache = corpus_problem(pl.DataFrame({"text": ["好[SEP]的[MASK]"]})).train.cache
    assert not set(cache.mapped("tokens").tolist()) & set(cache.tokenizer.special_ids)


def test_a_new_vocabulary_has_each_character_and_the_common_words():
    tokenizer = learn_vocabulary(CorpusStats.of(["我喜欢琵琶𠮷，Playing café がんばれ"] * 50 + ["zq"]), None, True)
    tokens = [tokenizer.token(place) for place in tokenizer.pieces(["琵琶𠮷 playing Café がんばれ zq"])[0]]
    assert tokens == ["琵", "琶", "𠮷", "playing", "café", "がんばれ", "z", "##q"]


def test_a_vocabulary_too_small_for_the_characters_gives_its_coverage(notices):
    tokenizer = learn_vocabulary(CorpusStats.of(["一二三四五" * 3 + "六七八九十"]), 10, True)
    assert set("一二三四五") < set(tokenizer.vocab) and tokenizer.size == 10
    assert said(notices, "5 characters", "75.00%", "vocab_size=15")


def test_a_vocabulary_is_the_same_in_every_process():
    code = """
import random
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.vocabulary import learn_vocabulary
random.seed(0)
words = ["".join(random.choices("abcdefgh", k=5)) for _ in range(300)] * 3  # Many ties.
print(ascii(learn_vocabulary(CorpusStats.of(words), 500, True).to_text()))
"""
    runs = [
        subprocess.run([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True)
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout and b":499" in runs[0].stdout
