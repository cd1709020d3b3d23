"""Training a translation model: its inputs, its loss, its plan and its checkpoints."""

import gzip
import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from conftest import ctrl_c_at, make_pairs, make_reviews, problem_of, said, training_of
from safetensors.torch import load_file

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.lines import read_aligned
from addnorm.methods.translation import method as seq2seq
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import StepContext
from addnorm.train.schedule import Schedule

START = StepContext(np.random.default_rng(0), 0.0)
QUICK = {"task": "translate", "width": 16, "layers": 1, "steps": 2, "verbose": False}
FLAGS = ["--set", "width=16", "--layers", "1", "--steps", "2"]
PAIRS = make_pairs(60)


def weights(folder):
    return load_file(folder / "weights.safetensors")


def dataset_of(frame, **given):
    return problem_of(frame, target="en", task="translate", **given)


def write_sides(folder, frame=PAIRS):
    for name in frame.columns:
        (folder / f"train.{name}").write_text("\n".join(frame[name]) + "\n", encoding="utf-8")
    return folder / "train.zh", folder / "train.en"


def test_it_learns_and_beats_both_baselines(translator):
    model = addnorm.load(translator)
    assert model.evaluate(make_pairs(100, seed=1))["metrics"]["exact_match"] > 0.9
    assert (model.task, model.target, model.columns) == ("translate", "en", {"zh": "text"})
    assert list(model.summary["baselines"]) == ["copy", "nearest"] and model.summary["not_beaten"] == []


def test_a_copy_task_of_200_pairs_is_learnt_with_default_settings():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("甲乙丙丁戊己庚辛壬癸"), rng.integers(3, 8))) for _ in range(300)]
    model = addnorm.fit({"a": texts[:200], "b": texts[:200]}, "b", task="translate", verbose=False)
    assert (model.predict(texts[200:])["prediction"] == pl.Series(texts[200:])).mean() > 0.8  # Seeds give 0.87 to 0.98.


def test_the_decoder_reads_the_target_shifted_right_and_filler_adds_no_loss():
    training = training_of(PAIRS, target="en", size="tiny", width=16, label_smoothing=0.2, precision="fp32")
    module, found, network = training.module, training.problem, training.network().eval()
    expected = 0.0
    for row in range(7):
        (alone,) = module.batches(np.array([row]), START)
        target = found.train.targets[row].tolist()
        assert alone.inputs[1].ids.tolist() == [0, *target[:-1]] and target[-1] == 1
        log_p = network(*alone.inputs).log_softmax(dim=-1).detach().numpy()
        expected -= (0.8 * log_p[range(len(target)), target] + 0.2 * log_p.mean(axis=1)).sum()
    (batch,) = replace(module, hardware=Hardware(torch.device("cpu"), "bf16")).batches(np.arange(7), START)
    assert len(batch.inputs[1].ids) > batch.counts["tokens"] == sum(map(len, found.train.targets[:7]))
    assert module.loss(network(*batch.inputs), batch)["tokens"].item() == pytest.approx(expected, rel=1e-5)


def test_batches_follow_the_token_count():
    def sizes(times):
        pairs = make_pairs(300).select(pl.all().repeat_by(times).list.join(" "))
        module = (training := training_of(pairs, target="en", size="tiny")).module
        passes = module.batches(np.arange(250), START)
        assert max(batch.work for batch in passes) < 1.1 * 4096
        return training.method.defaults(module.size).batch_size

    assert sizes(1) > 3 * sizes(4)


def test_the_size_grows_with_the_data_and_the_time(monkeypatch):
    monkeypatch.setattr(seq2seq, "training_rate", lambda width: 8e10)
    found = problem_of(PAIRS, target="en")

    def size(copies, **given):
        train = replace(found.train)
        train.__dict__["lengths"] = found.train.lengths * copies
        return seq2seq.choose_size(replace(found, train=train), seq2seq.TranslationOptions.of(Settings.of(given)))

    assert [size(1, time="99h"), size(600), size(600, time="1m"), size(10**5, time="99h")] == [
        "tiny",
        "mini",
        "tiny",
        "base",
    ]
    assert [size(600, epochs=30), size(600, epochs=30, time="10m"), size(600, epochs=1), size(600, steps=9)] == [
        "mini",
        "tiny",
        "tiny",
        "tiny",
    ]
    described = addnorm.inspect(PAIRS, "en", size="base", pre_norm=True)["network"]
    assert "6 + 6 pre-norm layers, width 512, 8 heads, sinusoidal positions, relu" in described


@pytest.mark.parametrize("stop", [3, 6], ids=["mid-epoch", "epoch end"])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch, stop):
    source, target = write_sides(tmp_path)
    given = {**QUICK, "target_file": target, "steps": 12, "batch_size": 8, "dropout": 0.1, "validate_every": 4}
    whole = addnorm.fit(source, out=tmp_path / "whole", **given)
    with ctrl_c_at(stop):
        addnorm.fit(source, out=tmp_path / "m", **given)
    write_sides(tmp_path, PAIRS.reverse())
    with pytest.raises(AddnormError, match="differs"):
        addnorm.fit(source, out=tmp_path / "m", resume=True)
    write_sides(tmp_path)
    monkeypatch.setattr(seq2seq, "_can_train", lambda *_: True)  # A new run would now choose the largest size.
    resumed = addnorm.fit(source, out=tmp_path / "m", resume=True, verbose=False)
    torch.testing.assert_close(weights(tmp_path / "m"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert [entry["valid_loss"] for entry in resumed.history] == [entry["valid_loss"] for entry in whole.history]


def test_the_printed_command_repeats_a_timed_run_and_the_folder_holds_no_row(run, tmp_path):
    PAIRS.write_csv("p.csv")
    result = run(
        "fit", "p.csv", "--target", "en", "--time", "2s", "--set", "width=16", "--out", "a", "--json", "--verbose"
    )
    facts = json.loads(result.stdout)
    assert "--time" not in facts["command"] and "--size tiny" in facts["command"]
    assert any(f"{zh}  ->  " in result.stderr and f"(reference: {en})" in result.stderr for zh, en in PAIRS.rows())
    saved = (tmp_path / "a/model.json").read_text("utf-8") + (tmp_path / "a/history.jsonl").read_text("utf-8")
    assert not any(en in saved for en in PAIRS["en"])
    run(*shlex.split(facts["command"])[1:], "--out", "b")
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), atol=0, rtol=0)


def test_validation_gives_the_scores_of_greedy_evaluation(run, tmp_path):
    source, target = write_sides(tmp_path)
    files = ["--valid", source, "--valid-target-file", target]
    facts = json.loads(run("fit", source, "--target-file", target, *files, *FLAGS, "--out", "m", "--json").stdout)
    scores = json.loads(run("evaluate", "m", source, "--target-file", target, "--beam", "1", "--json").stdout)
    assert facts["metrics"] == scores["metrics"] and facts["signatures"] == scores["signatures"]
    assert facts["baselines"]["nearest"]["metrics"]["exact_match"] == 1
    assert "nearest" in facts["not_beaten"] and facts["on_training_rows"]


def test_no_validation_source_is_trained_on():
    found = dataset_of(pl.concat([PAIRS, PAIRS.with_columns(pl.col("en").str.to_uppercase())]))
    assert 6 <= len(found.valid) == 120 - len(found.train) <= 12
    assert not set(found.valid.table.frame["zh"]) & set(found.train.table.frame["zh"])


def test_sides_that_are_written_alike_share_their_vocabulary(tmp_path):
    alike = PAIRS.with_columns(zh=pl.col("en").str.to_lowercase())
    for frame, given, is_shared in [
        (alike, {}, True),
        (PAIRS, {}, False),
        (alike, {"shared_vocabulary": False}, False),
    ]:
        trained = addnorm.fit(frame, "en", out=tmp_path / "m", overwrite=True, **QUICK, **given)
        assert (tmp_path / "m/source-tokenizer.json").exists() != is_shared
        assert ("source_tokens.weight" in weights(tmp_path / "m")) != is_shared
        assert addnorm.load(tmp_path / "m").predict(frame[:3]).equals(trained.predict(frame[:3]))


SAVED_AS = {
    "crlf and a BOM": lambda lines: ("\r\n".join(lines) + "\r\n").encode("utf-8-sig"),
    "no last newline": lambda lines: "\n".join(lines).encode(),
    "blank lines at the end": lambda lines: ("\n".join(lines) + "\n\n \n").encode(),
    "carriage returns": lambda lines: "\r".join(lines).encode(),
    "utf-16": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "gbk": lambda lines: "\r\n".join(lines).encode("gbk"),
    "gzip": lambda lines: gzip.compress("\n".join(lines).encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_aligned_files_read_alike_however_they_were_saved(tmp_path, form):
    _, target = write_sides(tmp_path)
    source = tmp_path / ("zh.gz" if form == "gzip" else "zh.txt")
    source.write_bytes(SAVED_AS[form](PAIRS["zh"].to_list()))
    assert read_aligned(source, target, Settings()).frame.rows() == PAIRS.rows()


@pytest.mark.parametrize(
    ("lines", "notice"),
    [
        (["a", "b", "c", ""], "is on line 3 of 4"),
        (['"a, b"', "c", '"d ""e"""', '"f, g"'], "as Excel adds them"),
        (["a\tb"] * 4, "has tabs"),
    ],
)
def test_doubtful_lines_are_read_as_they_are_with_a_notice(tmp_path, notices, lines, notice):
    source, target = write_sides(tmp_path, pl.DataFrame({"zh": list("甲乙丙丁"), "en": lines}))
    assert read_aligned(source, target, Settings()).frame["target"].to_list() == lines
    assert len(notices) == 1 and notice in notices[0]


def test_only_a_newline_ends_a_line(tmp_path):
    odd = pl.DataFrame({"zh": ["甲\u2028乙", "丙\r丁\x85", '"戊\t己'], "en": ["a\x0cb", "c,d", "e"]})
    for name in odd.columns:
        (tmp_path / name).write_bytes("\n".join(odd[name]).encode())
    assert read_aligned(tmp_path / "zh", tmp_path / "en", Settings()).frame.rows() == odd.rows()


def test_a_pair_with_an_empty_side_or_too_long_is_left_out_whole_and_counted(notices):
    more = pl.DataFrame({"zh": [" ", "一。", "二" + "，三" * 20], "en": ["Lost.", None, "Long."]})
    found = dataset_of(pl.concat([PAIRS[:5], more, PAIRS[5:]]), max_length=20)
    assert sorted(found.train.table.frame.rows() + found.valid.table.frame.rows()) == sorted(PAIRS.rows())
    assert said(notices, "2 pairs with an empty side", "row 6")
    assert said(notices, "left out 1 of 61 pairs", "20 tokens", "row 8", "--max-length")


@pytest.mark.parametrize(
    ("words", "source", "target"),
    [
        (["--target", "EN "], "zh", "en"),
        (["--target", "zh", "--task", "Translate"], "en", "zh"),
        (["--source", "zh"], "zh", "en"),
    ],
)
def test_the_sides_are_found_beside_other_columns_and_under_a_title(run, tmp_path, words, source, target):
    table = PAIRS.with_row_index("编号").with_columns(score=pl.col("编号") % 5)
    (tmp_path / "p.csv").write_bytes(("对照表\r\n\r\n" + table.write_csv(separator=";")).encode("gbk"))
    facts = json.loads(run("inspect", "p.csv", *words, "--json").stdout)
    assert (facts["task"], facts["source"], facts["target"], facts["rows"]) == ("translate", source, target, 60)
    assert facts["columns"]["score"]["type"] == "ignored" and said(facts["warnings"], "'score' will not be used")


def test_neither_an_id_nor_a_class_is_taken_for_a_side():
    table = pl.concat([PAIRS] * 3).with_columns(id=pl.format("S{}", pl.int_range(180)), 类别=pl.lit("数字"))
    for given in ({"source": "zh"}, {"target": "en", "task": "translate"}):
        facts = addnorm.inspect(table, **given)
        assert (facts["source"], facts["target"]) == ("zh", "en")


def test_a_step_in_bf16_is_close_to_one_in_fp32():
    training, losses = training_of(PAIRS, target="en", size="tiny", width=16, dropout=0), []
    one_step = Schedule(replace(training.stepper().recipe, steps=1), 0.0)
    training = training._replace(method=training.method.with_schedule(one_step, training.module.size))
    for hardware in (Hardware(torch.device("cpu"), precision) for precision in ("fp32", "bf16")):
        stepper = training._replace(hardware=hardware).stepper()
        for _ in range(2):
            loss = stepper.backward(stepper.passes(np.arange(8)))
            stepper.update(1.0)
        losses.append(loss)
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)


def test_texts_that_repeat_are_still_classes():
    reviews = make_reviews(200).with_columns(label=pl.col("label") + "，客人是这样说的")
    assert addnorm.inspect(reviews, "label")["task"] == "classify"
    distances = reviews.with_columns(label=pl.format("{}万公里", pl.int_range(200)))
    assert addnorm.inspect(distances, "label")["task"] == "regress"


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("train.zh --target-file short.en", ["train.zh has 60 lines", "short.en has 59"]),
        ("train.zh --target-file padded.en", ["train.zh has 60 lines", "padded.en has 59"]),
        ("train.zh --target-file train.fr", ["no file", "train.fr"]),
        ("train.zh --target-file empty.txt", ["empty.txt is empty"]),
        ("train.zh --target-file blank.txt", ["no line has text in both"]),
        ("train.zh --target-file .", ["is a folder"]),
        ("train.zh --task translate", ["--target-file"]),
        ("train.zh train.en", ["--target-file"]),
        ("p.csv --target-file train.en", ["p.csv is a table", "--target"]),
        ("train.zh --target-file train.en --target en", ["--target does not apply"]),
        ("train.zh --target-file train.en --task regress", ["--target-file is for translating"]),
        ("train.zh --target-file train.en --valid train.zh", ["--valid-target-file"]),
        ("train.zh --target-file train.en --valid-target-file train.en", ["--valid."]),
        ("p.csv --task translate", ["--target", "'zh', 'en'"]),
        ("p.csv --target en --source en", ["both the source and the target"]),
        ("p.csv --task translate --target en --ignore zh", ["no column beside 'en'"]),
        ("three.csv --target en", ["could be 'zh', 'fr'", "--source"]),
        ("few.csv --task translate --target en", ["3 different source texts", "at least 4"]),
        ("p.csv --target en --max-length 5", ["all 60 pairs", "longer than 5 tokens", "--max-length"]),
        ("p.csv --target en --max-length 9999", ["limit of 2,048"]),
        ("p.csv --target en --base bert-base-chinese", ["--base bert-base-chinese does not apply"]),
        ("p.csv --target en --set vocab_size=100", ["260 or more"]),
        ("p.csv --target en --set heads=5", ["heads=5"]),
        ("p.csv --target en --set width=99999", ["the limit is"]),
    ],
)
def test_bad_input_is_refused_before_training(run, tmp_path, words, parts):
    write_sides(tmp_path)
    for name, text in {"short.en": "\n".join(PAIRS["en"][1:]), "empty.txt": "", "blank.txt": "\n" * 60}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "padded.en").write_text("\n".join(PAIRS["en"][1:]) + "\n" * 4)
    for name, frame in {"p": PAIRS, "few": PAIRS[:3], "three": PAIRS.with_columns(fr="en")}.items():
        frame.write_csv(f"{name}.csv")
    result = run("fit", *words.split(), "--steps", "1", "--out", "m")
    assert result.exit_code == 2 and all(part in result.stderr for part in parts), result.stderr
    assert not list(tmp_path.glob("m*"))


def test_inspect_needs_no_torch(tmp_path, translator):
    source, target = write_sides(tmp_path)
    code = "import addnorm, sys; addnorm.inspect(sys.argv[1], target_file=sys.argv[2]); addnorm.inspect(sys.argv[3]); "
    subprocess.run(
        [sys.executable, "-c", code + "assert 'torch' not in sys.modules", source, target, translator], check=True
    )
