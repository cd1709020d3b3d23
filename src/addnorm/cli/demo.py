"""`addnorm demo`: fit, evaluate and predict on the breast cancer table that ships with scikit-learn."""

import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import atomic_write
from addnorm.core.shell import command_line
from addnorm.core.terminal import aligned, log
from addnorm.data.io.read import read_table
from addnorm.data.io.results import Results
from addnorm.data.io.write import write_table
from addnorm.model import load
from addnorm.pipeline.flow import fit
from addnorm.report import pages

_REVIEWS = "reviews_zh.csv"


def _table() -> pl.DataFrame:
    source = load_breast_cancer()
    table = pl.DataFrame(source.data[:, :10], schema=source.feature_names[:10].tolist(), orient="row")
    return table.with_columns(diagnosis=pl.Series(source.target_names[source.target].tolist()))


def run_demo(out: Path | None) -> tuple[dict[str, Any], str]:
    """Run the demo in `out` or a temporary folder. Return its result both as a dict for `--json` and as text."""
    folder = out or Path(tempfile.mkdtemp(prefix="addnorm-demo-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not empty. Give the demo a new folder with --out.")
    train, test, model, predictions = (folder / name for name in ("train.csv", "test.csv", "model", "predictions.xlsx"))
    table = _table()
    parts = train_test_split(range(table.height), test_size=0.2, stratify=table["diagnosis"].to_list(), random_state=0)
    for path, rows in zip((train, test), parts, strict=True):
        write_table(Results(read_table(table[rows], Settings()), []), path)
    with atomic_write(folder / _REVIEWS) as draft:
        draft.write_bytes((resources.files("addnorm") / "samples" / _REVIEWS).read_bytes())

    log(f"The demo's files are in {folder}\n\n$ {command_line('fit', train, '--target', 'diagnosis', '--out', model)}")
    fit(train, "diagnosis", out=model)
    trained = load(model)
    scores, results = trained.evaluate(test), trained.results(test, {})
    write_table(results, predictions)
    shown = results.frame.head(5).select("diagnosis", "prediction", "confidence").rows()
    lines = [
        f"\n$ {command_line('evaluate', model, test)}",
        pages.evaluation(scores),
        f"\n$ {command_line('predict', model, test, '--out', predictions)}",
        *aligned([["diagnosis", "prediction", "confidence"], *([a, b, f"{c:.4f}"] for a, b, c in shown)]),
        "\nNext, try BERT on a small file of model-written Chinese reviews (it downloads about 400 MB once):",
        "  " + command_line("fit", folder / _REVIEWS, "--target", "label", "--out", folder / "reviews"),
        "  " + command_line("predict", folder / "reviews", "--text", "送餐太慢了，饭都凉了"),
    ]
    return {"folder": str(folder), "model": str(model), "predictions": str(predictions), **scores}, "\n".join(lines)
