"""Errors, results and --help in Chinese; the choice of the language; and what stays the same for programs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from conftest import make_homes, make_reviews

import addnorm
from addnorm.cli import help
from addnorm.cli.main import app
from addnorm.core.errors import ModelError
from addnorm.core.messages import LOCALES, lookup, say, using_language

COMMANDS = {name: one for name, one in typer.main.get_command(app).commands.items() if not one.hidden}
ENGLISH = re.compile(r"(?<![-=])\b(an?|the|is|are|has|no|not|of|or|and|for|with|it|Error|Usage|Options)\b(?![-=.])")


def is_chinese(text):
    """Whether a text has Chinese, and none of the commonest English words."""
    return bool(re.search("[\u4e00-\u9fff]", text)) and not ENGLISH.search(text)


@pytest.fixture
def chinese_locale(monkeypatch):
    monkeypatch.setenv("LC_MESSAGES", "zh_CN.UTF-8")


@pytest.fixture
def files(run, homes_model, reviews_model):
    make_homes(50).write_csv("homes.csv")
    make_reviews(5).write_csv("reviews.csv")
    shutil.copytree(homes_model, "homes")
    shutil.copytree(reviews_model, "reviews")
    manifest = shutil.copytree(homes_model, Path("damaged")) / "model.json"
    manifest.write_text(manifest.read_text("utf-8").replace('"inputs"', '"x"'), "utf-8")


FLAG_MISTAKES = {
    "fti": "是不是想用 'fit'",
    "zzz": "没有 'zzz' 这个命令",
    "train homes.csv": "addnorm fit",
    "fit": "缺少参数 'DATA'。用法见 addnorm fit --help",
    "fit homes.csv --taget price": "--target-file？",
    "fit homes.csv --zzz": "没有 --zzz 这个选项",
    "fit homes.csv --resume=1": "不需要值",
    "export homes": "缺少选项 '--format'",
    "follows homes 甲 乙 丙": "多余的参数：丙",
    "fill homes 甲 --top many": "应为整数",
    "serve homes --port 99999": "不能大于 65535",
    "serve homes --max-rows 0": "不能小于 1",
}
MISTAKES = {
    "fit homes.csv --target price --lr fast": "应为大于 0 的数",
    "fit homes.csv --target price --time soon": "应为一段时长",
    "fit homes.csv --target price --set hiden=4": "是不是想用 'hidden'",
    "fit homes.csv --target price --set hidden": "NAME=VALUE",
    "fit homes.csv --target price --epochs 1 --steps 1": "只保留一个",
    "fit homes.csv --target price --out homes": "--overwrite",
    "fit homes.csv --target price --out homes.csv --overwrite": "不会被覆盖",
    "pretrain homes.csv --size huge": "tiny, mini",
    "compare homes.csv --target price": "--vary",
    "inspect damaged": "已损坏或不完整（缺少 'inputs'）",
    "evaluate nothing homes.csv": "找不到模型文件夹",
    "predict homes": "--text",
    "predict homes homes.csv --out out.doc": ".xlsx",
    "predict homes homes.csv --threshold 0.3": "regress 任务",
    "predict homes homes.csv --set lr=1": "在这里不适用",
    "embed homes --text 好": "这是表格模型",
    "fill homes [MASK]": "预训练",
    "similar reviews reviews.csv --top 0": "不小于 1 的整数",
    "suggest homes homes.csv": "分类",
    "attention reviews --text 好 --out page.txt": ".html",
    "export homes --format pdf": "导出格式",
    "export reviews --format onnx --int8": "--int8 会改变预测结果",
    "serve homes --token 密码": "令牌",
}


def test_mistakes_are_explained_in_chinese_and_json_keeps_its_english(run, files, monkeypatch):
    for line, expected in (FLAG_MISTAKES | MISTAKES).items():
        words = [*line.split(), "--json"]
        english, asked = run(*words), run(*words, "--lang", "zh")
        with monkeypatch.context() as patch:
            patch.setenv("LC_MESSAGES", "zh_CN.UTF-8")
            local = run(*words)
        assert english.exit_code == asked.exit_code == local.exit_code == 2, line
        assert asked.stderr == local.stderr and asked.stderr.startswith("错误："), line
        assert expected in asked.stderr and is_chinese(asked.stderr), asked.stderr
        assert english.stdout == asked.stdout == local.stdout, line
        if line in MISTAKES:
            assert english.stderr == f"Error: {json.loads(local.stdout)['error']}\n"


def test_the_rarer_usage_errors_are_in_chinese_too(run):
    assert "后面需要一个值" in run("--lang", "zh", "fit", "a.csv", "--target").stderr
    with using_language("zh"):
        assert is_chinese(say(help.complaint("Invalid value for 'DATA': Path 'b.csv' is not readable.")))
        assert say(help.complaint("Something new.")) == "Something new."


def test_every_help_is_whole_and_in_chinese(run, monkeypatch):
    shown = []
    monkeypatch.setattr(help, "say", lambda text: shown.append(text) or say(text))
    monkeypatch.setattr(help, "lookup", lambda *key, **given: shown.append(text := lookup(*key, **given)) or text)
    for words in [[], *([name] for name in COMMANDS)]:
        asked = run(*words, "--help", "--lang", "zh")
        with monkeypatch.context() as patch:
            patch.setenv("LC_MESSAGES", "zh_CN.UTF-8")
            assert run(*words, "-h").stdout == asked.stdout
        assert asked.exit_code == 0 and is_chinese(asked.stdout), ENGLISH.search(asked.stdout)
        assert "…" not in asked.stdout and "--lang en|zh" in asked.stdout
    ids = re.findall('msgid "(help-.*)"', (LOCALES / "zh" / "LC_MESSAGES" / "cli.po").read_text("utf-8"))
    assert set(ids) - {text.id for text in shown} == set()


def test_every_command_and_flag_has_a_help_text():
    rows = [(name, *help.row(name, one)) for name, command in COMMANDS.items() for one in command.params]
    assert [(name, flag) for name, flag, text in rows if " " not in re.sub(r" \[(required|default).*", "", text)] == []
    assert [name for name in COMMANDS if not lookup("help-about", name).id] == []


def test_help_groups_the_commands_by_job(run):
    assert re.search(
        "Start.*demo.*Train.*fit.*Check.*evaluate.*Use.*predict.*Pre-trained BERT.*fill.*Ship.*serve.*Examples",
        (shown := run("--help").stdout),
        re.DOTALL,
    )
    assert (run().exit_code, run().stdout.strip()) == (2, shown.strip())
    assert run("--lang", "zh", "--help").stdout.startswith("用法：addnorm")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_examples_use_real_flags_and_give_what_is_required(language):
    for name in ["addnorm", *COMMANDS]:
        with using_language(language):
            lines = say(lookup("help-examples", name)).splitlines()
        examples = [shlex.split(line) for line in lines if not line.startswith("#")]
        assert 1 <= len(examples) <= 3 + (name == "addnorm")
        for program, command, *words in examples:
            assert program == "addnorm" and name in (program, command)
            if words != ["--help"]:
                COMMANDS[command].make_context(command, words)  # Parses, and runs nothing.


def test_the_flag_wins_over_set_a_config_file_the_variable_and_the_locale(run, monkeypatch):
    def language(*words):
        return "zh" if run("fit", "a.csv", "--lr", "x", *words).stderr.startswith("错误") else "en"

    Path("zh.toml").write_text('lang = "zh"')
    monkeypatch.setenv("LC_MESSAGES", "zh_CN.UTF-8")
    assert language() == "zh"
    monkeypatch.setenv("ADDNORM_LANG", "en")
    assert (language(), language("--config", "zh.toml"), language("--set=lang=中文")) == ("en", "zh", "zh")
    assert language("--config", "zh.toml", "--set", "lang=en") == language("--set", "lang=zh", "--lang=en") == "en"
    assert language("--lang", "zh", "--config", "absent.toml") == language("--lang", "zh", "--set", "x") == "zh"
    assert "one of en, zh" in json.loads(run("fill", "m", "a", "--lang", "fr", "--json").stdout)["error"]


def test_a_report_keeps_its_language_under_another_locale_unless_one_is_asked_for(
    run, files, chinese_locale, monkeypatch
):
    def language(*words):
        assert run("report", "homes", *words).exit_code == 0
        return re.search('<html lang="(..)', Path("homes/report.html").read_text("utf-8"))[1]

    assert language() == "en"
    monkeypatch.setenv("ADDNORM_LANG", "zh")
    assert (language(), language("--set", "lang=en")) == ("zh", "en")


@pytest.mark.parametrize(("variable", "value"), [("ADDNORM_LANG", "zh"), ("LC_MESSAGES", "zh_CN.UTF-8")])
def test_python_follows_the_variable_and_the_locale(homes_model, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ModelError, match="这是表格模型") as caught:
        addnorm.load(homes_model).embed(["好"])
    assert caught.value.message.startswith("This is a table model")
    with pytest.raises(addnorm.AddnormError, match="is not valid"):
        addnorm.inspect(make_homes(5), lr="x", lang="en")


def test_results_are_in_chinese(run, files):
    for line in [
        "predict homes --text 80 --text 5 --text 北京 --coverage 0.5",
        "predict reviews --text 好",
        "predict homes homes.csv --out out.csv",
        "embed reviews reviews.csv --out out.npy",
        "similar reviews reviews.csv --top 1 --out near.csv",
        "attention reviews --text 好",
        "compare homes.csv --target price --steps 1 --seeds 2 --vary hidden=2,3",
    ]:
        result = run(*line.split(), "--lang", "zh")
        assert result.exit_code == 0 and is_chinese(result.stdout), result.output
        assert not re.search("prediction|interval|Wrote|spread|baseline", result.stdout)


def test_what_programs_read_is_the_same_under_a_chinese_locale(run, files, monkeypatch):
    def untimed(text):
        return re.sub(r'"\w*(second|time)\w*": [^,}\n]+', "", text)

    def outputs():
        fit = ["fit", "homes.csv", "--target", "price", "--steps", 2, "--set", "hidden=4", "--set", "report=false"]
        printed = [
            run(*fit, "--out", "m", "--overwrite", "--json"),
            run("inspect", "homes.csv", "--target", "price", "--json"),
            run("evaluate", "homes", "homes.csv", "--json"),
            run("drift", "homes", "homes.csv", "--json"),
            run("predict", "homes", "homes.csv", "--coverage", 0.5, "--out", "out.csv", "--json"),
            run("predict", "reviews", "reviews.csv"),
        ]
        assert [one.exit_code for one in printed] == [0] * len(printed)
        stored = [Path(name).read_text("utf-8") for name in ("m/model.json", "out.csv")]
        return [untimed(text) for text in [*(one.stdout for one in printed), *stored]]

    english = outputs()
    monkeypatch.setenv("LC_MESSAGES", "zh_CN.UTF-8")
    assert outputs() == english
