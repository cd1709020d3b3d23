"""Using a translation model: predict and evaluate."""

import json
import shutil

import pandas as pd
import polars as pl
import pytest
import sacrebleu
from conftest import make_pairs, said

import addnorm
from addnorm import AddnormError
from addnorm.data.io.write import line_text
from addnorm.methods.translation import decoding
from addnorm.methods.translation.baselines import nearest_targets
from addnorm.tasks.bleu import choose_bleu_tokenizer

NEW = make_pairs(40, seed=2)


@pytest.fixture
def model(translator):
    return addnorm.load(translator)


def test_outputs_come_in_input_order_whatever_the_batches(model, monkeypatch):
    frame = NEW.to_dict(as_series=False)
    together = model.predict(pd.DataFrame(frame, index=range(100, 140)))
    assert list(together.columns) == ["zh", "en", "prediction", "score", "complete"] and together.index[0] == 100
    assert (together["prediction"] == together["en"]).mean() > 0.9 and together["complete"].all()
    monkeypatch.setattr(decoding, "_MOST_BEAMS", 1)
    alone = model.predict(frame["zh"])
    assert alone["prediction"].to_list() == together["prediction"].tolist()
    assert alone["score"].to_list() == pytest.approx(together["score"].tolist(), abs=1e-4)


def test_an_empty_line_gives_an_empty_line_in_the_same_place(run, translator, tmp_path):
    (tmp_path / "new.zh").write_bytes("\r\n一二三。\r\n \r\n七六五四。\r\n\r\n".encode("utf-8-sig"))
    expected = "\nSay one two three.\n\nSay seven six five four.\n\n"
    assert run("predict", translator, "new.zh").stdout == expected
    run("predict", translator, "new.zh", "--out", "new.txt")
    assert (tmp_path / "new.txt").read_text("utf-8") == expected
    rows = json.loads(run("predict", translator, "new.zh", "--n-best", "2", "--json").stdout)["predictions"]
    assert [row["prediction"] for row in rows] == expected.splitlines()
    assert (rows[0]["prediction_2"], rows[0]["score"]) == ("", None)
    assert addnorm.load(translator).predict(["", None])["prediction"].to_list() == ["", ""]


@pytest.mark.parametrize("text", ["zh\ten\n一二三。\tx\n", "对照表\t\r\nZH\ten\r\n一二三。\tx\r\n", "zh\n一二三。\n"])
def test_a_txt_file_that_names_the_source_is_a_table(model, tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode("utf-16"))
    assert model.predict(tmp_path / "a.txt")["prediction"].to_list() == ["Say one two three."]


def test_any_other_txt_file_is_lines_even_with_commas(model, tmp_path):
    lines = ["朝阳区,建国路88号", "海淀区,中关村1号", "zh", "西湖区,文三路9号"]
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    assert model.predict(tmp_path / "a.txt", beam=1)["zh"].to_list() == lines


def test_line_breaks_in_an_output_cannot_shift_the_lines(notices):
    assert list(line_text([pl.DataFrame({"prediction": ["a\r\nb", "", "c"]})])) == ["a b\n\nc\n"]
    assert said(notices, "Line breaks in 1 prediction")


def test_n_best_come_with_falling_scores(run, translator, model):
    row = model.predict(["一二三。"], n_best=6).row(0, named=True)
    ranks = ["", *(f"_{rank}" for rank in range(2, 7))]
    scores = [row[f"score{rank}"] for rank in ranks]
    assert scores == sorted(scores, reverse=True) and scores[0] < 0
    assert len({row[f"prediction{rank}"] for rank in ranks}) > 3
    shown = run("predict", translator, "--text", "一二三。", "--n-best", "6").stdout.splitlines()
    assert shown[0] == "prediction: Say one two three." and shown[2] == f"  {scores[1]:.4f}  {row['prediction_2']}"
    whole = model.predict(["一二三。"], length_penalty=0)["score"][0]
    assert whole == pytest.approx(scores[0] * 6, abs=1e-4)  # Four words, the full stop and the end.


def test_an_output_with_no_end_is_flagged_and_still_has_its_n_best(model, notices):
    model.network.output_bias.detach()[1] = -1e4
    row = model.predict(["", "一二三。"], n_best=3).row(1, named=True)
    assert [row["complete"], row["complete_2"], row["complete_3"]] == [False] * 3 and row["prediction_3"]
    assert said(notices, "1 output stopped at the length limit", "row 2")


def test_bytes_that_spell_no_character_are_noted(model, notices):
    model.network.output_bias.detach()[2 + 0xFF] = 1e4
    assert set(model.predict(["一二三。"], beam=1)["prediction"][0]) == {"\ufffd"}
    assert said(notices, "1 output had bytes that spell no character")


def test_long_texts_are_noted_and_cut_ones_flagged(model, notices):
    result = model.predict(["一二三。", "一，" * 10, "一，" * 200], beam=1)
    assert result["complete"][0] and not result["complete"][2]
    assert said(notices, "1 text lost all after 256 tokens", "row 3") and said(
        notices, "longest one in training", "row 2"
    )


def test_scores_and_signatures_are_sacrebleus(run, translator, model):
    test = NEW.with_columns(pl.col("en").str.replace("two", "2")).rename({"zh": "原文", "en": "译文"})
    test.write_excel("test.xlsx")
    outputs, references = model.predict(test, source="原文")["prediction"].to_list(), [test["译文"].to_list()]
    facts = json.loads(
        run("evaluate", translator, "test.xlsx", "--source", "原文", "--target", "译文", "--json").stdout
    )
    assert 30 < facts["metrics"]["bleu"] == sacrebleu.corpus_bleu(outputs, references).score < 95
    assert facts["metrics"]["chrf"] == sacrebleu.corpus_chrf(outputs, references).score
    assert (
        facts["signatures"]["bleu"] == f"nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:{sacrebleu.__version__}"
    )
    assert (facts["task"], facts["rows"]) == ("translate", 40) and "nc:6|nw:0" in facts["signatures"]["chrf"]


def test_a_chinese_target_keeps_case_and_spaces_and_is_scored_as_chinese(run):
    things = {"phone": "iPhone 15", "laptop": "MacBook Air", "book": "书", "tea": "绿茶"}
    verbs = {"I bought": "我买了", "He sold": "他卖了", "We want": "我们想要"}
    rows = [(f"{v} a {t}.", f"{verbs[v]}{things[t]}。") for v in verbs for t in things]
    pl.DataFrame(rows * 4, schema=["en", "zh"], orient="row").write_csv("p.tsv", separator="\t")
    flags = ["--task", "translate", "--target", "zh", "--set", "width=32", "--layers", "1", "--set", "dropout=0"]
    run("fit", "p.tsv", "--valid", "p.tsv", *flags, "--steps", "120", "--out", "m")
    assert run("predict", "m", "--text", "I bought a phone.").stdout == "prediction: 我买了iPhone 15。\n"
    shown = run("evaluate", "m", "p.tsv").stdout
    assert "tok:zh" in shown and "Chinese tokenisation" in shown


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("Use the 微信 app, or call us on any working day.", "13a"),
        ("新款 MacBook Air", "zh"),
        ("これは本です。", "char"),
        ("12", "13a"),
    ],
)
def test_bleu_splits_by_the_targets_script(text, tokenizer):
    assert choose_bleu_tokenizer(pl.Series([text])) == tokenizer


def test_the_nearest_pair_baseline():
    known = pl.Series(["今天下雨", "我喜欢猫", "他在北京"]), pl.Series(["rain", "cats", "Beijing"])
    assert nearest_targets(*known, pl.Series(["她在北京吗", "我喜欢狗"])) == (["Beijing", "cats"], 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict M --text 一 --beam 2 --n-best 3", "Raise --beam"),
        ("predict M --text 一 --beam 0", "from 1 to 64"),
        ("predict M --text 一 --text 二", "needs 1 value"),
        ("predict M --text 一 --n-best 2 --out a.txt", "best output, one per line"),
        ("predict M other.csv", "no column 'zh'; its header has 'a', 'b'"),
        ("evaluate M a.zh", "add --target-file"),
        ("evaluate M a.zh --target-file a.zh --target en", "--target does not apply"),
        ("evaluate M other.csv --source a", "--target"),
        ("embed M --text 一", "holds no BERT"),
        ("export M --format hf", "holds no BERT"),
        ("fill M 一[MASK]", "no pre-training heads"),
        ("pretrain a.zh --base M", "translation model"),
        ("compare p.csv --target en --vary lr=1,2", "fit and evaluate each"),
        ("predict HOMES other.csv --beam 2", "'beam' is not a setting that applies here"),
        ("predict HOMES other.csv --out a.txt", "only a translation model"),
    ],
)
def test_misuse_is_explained(run, translator, homes_model, tmp_path, words, message):
    NEW.write_csv("p.csv")
    NEW.rename({"zh": "a", "en": "b"}).write_csv("other.csv")
    (tmp_path / "a.zh").write_text("一二三。\n", encoding="utf-8")
    result = run(*({"M": translator, "HOMES": homes_model}.get(word, word) for word in words.split()))
    assert result.exit_code == 2 and message in result.stderr, result.stderr


@pytest.mark.parametrize("content", [None, "{", "swapped"])
def test_a_damaged_tokenizer_is_named(translator, tmp_path, content):
    file = shutil.copytree(translator, tmp_path / "m") / "source-tokenizer.json"
    file.unlink()
    if content:
        file.write_bytes((translator / "tokenizer.json").read_bytes() if content == "swapped" else content.encode())
    for action in (addnorm.load, addnorm.inspect):
        with pytest.raises(AddnormError, match="damaged or incomplete"):
            action(tmp_path / "m")
