"""`addnorm demo`: a short tour of a table, a tiny BERT and a translation, on generated data."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import polars as pl

from addnorm.cli import demo_data
from addnorm.core.errors import ConfigError
from addnorm.core.files import atomic_write
from addnorm.core.messages import language, message, translate
from addnorm.core.notices import collect
from addnorm.core.progress import BRIEF
from addnorm.core.shell import command_line
from addnorm.data.io.write import write_table
from addnorm.model import Model
from addnorm.pipeline.flow import fit, outcome, pretrain

_REVIEWS = "reviews_zh.csv"
_TEST_ROWS = 500
_BERT_STEPS, _TRANSLATION_STEPS = 80, 200
# One sentence that neither network trains on: in both languages, and then with its verb hidden.
_SENTENCE = "她明天在北京喝茶。"
_MASKED = {"zh": "她明天在北京[MASK]茶。", "en": "She will [MASK] tea in Beijing tomorrow."}


@dataclass(frozen=True)
class _Tour:
    folder: Path
    show: Callable[[str], None]

    def write(self, name: str, content: str) -> Path:
        with atomic_write(path := self.folder / name) as draft:
            draft.write_text(content, encoding="utf-8", newline="")
        return path

    def run(self, *words: object) -> None:
        self.show(f"  $ {command_line(*words)}")

    def judge(self, model: Model) -> None:
        self.show("  " + outcome(model, BRIEF))

    def suggest(self, *words: object) -> None:
        self.show(f"  {translate('demo-try', command=command_line(*words))}\n")

    def table(self) -> dict[str, Any]:
        rows, out, predictions = demo_data.machines(), self.folder / "model", self.folder / "predictions.xlsx"
        train = self.write("train.csv", rows[_TEST_ROWS:].write_csv())
        test = self.write("test.csv", rows[:_TEST_ROWS].write_csv())
        self.show(translate("demo-table", count=len(rows) - _TEST_ROWS))
        self.run("fit", train.name, "--target", "diagnosis", "--out", out.name)
        self.judge(model := fit(train, "diagnosis", out=out, verbose=False))
        write_table(model.results(test, {}), predictions)
        self.suggest("predict", out.name, test.name, "--explain", "--out", "explained.xlsx")
        return {"model": str(out), "predictions": str(predictions), **model.evaluate(test)}

    def bert(self, texts: pl.Series, masked: str) -> list[dict[str, Any]]:
        corpus, out = self.write("sentences.txt", "\n\n".join(texts) + "\n"), self.folder / "bert"
        self.show(translate("demo-bert", count=len(texts)))
        self.run("pretrain", corpus.name, "--steps", _BERT_STEPS, "--out", out.name)
        self.judge(model := pretrain(corpus, steps=_BERT_STEPS, out=out, verbose=False))
        self.run("fill", out.name, masked)
        (tokens,) = model.fill(masked, top=3)
        self.show("  " + ", ".join(f"{one['token']} {one['probability']:.0%}" for one in tokens))
        self.suggest("attention", out.name, "--text", masked, "--out", "attention.html")
        return tokens

    def translation(self, pairs: pl.DataFrame) -> str:
        data, out = self.write("pairs.csv", pairs.write_csv()), self.folder / "zh-en"
        self.show(translate("demo-translation", count=len(pairs)))
        self.run("fit", data.name, "--target", "en", "--steps", _TRANSLATION_STEPS, "--out", out.name)
        self.judge(model := fit(data, "en", steps=_TRANSLATION_STEPS, out=out, verbose=False))
        self.run("predict", out.name, "--text", _SENTENCE)
        self.show("  " + (english := model.predict({"zh": [_SENTENCE]})["prediction"][0]))
        self.suggest("predict", out.name, "--text", "老师昨天在公园打网球。")
        return english


def run_demo(out: Path | None, show: Callable[[str], None]) -> dict[str, Any]:
    """Run the demo in `out` or a temporary folder, and `show` each line. Return what `--json` prints."""
    folder = out or Path(tempfile.mkdtemp(prefix="addnorm-demo-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(message("demo-folder-in-use", path=folder))
    tour, pairs = _Tour(folder, show), demo_data.sentences().filter(pl.col("zh") != _SENTENCE)
    tour.write(_REVIEWS, (resources.files("addnorm") / "samples" / _REVIEWS).read_text("utf-8"))
    show(translate("demo-start", path=folder) + "\n")
    with collect(muted=True):
        scores = tour.table()
        filled = tour.bert(pairs[language()], _MASKED[language()])
        translation = tour.translation(pairs)
    show(translate("demo-next"))
    show("  " + command_line("fit", _REVIEWS, "--target", "label"))
    return {"folder": str(folder), **scores, "masks": [filled], "translation": translation}
