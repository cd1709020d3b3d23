"""The flags that commands share, and how they combine into settings."""

import re
import tomllib
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from addnorm.core.config import FLAGS
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import message


def _option(name: str, value: str, text: str, panel: str) -> Any:
    """Declare a flag whose value stays a string. `Settings` validates it, as it does values from Python or TOML."""
    return typer.Option(name, metavar=value, help=text, rich_help_panel=panel, show_default=False)


Text = str | None
Texts = list[str] | None
_JOB, _TRAINING, _NETWORK, _READING = "The job", "Training", "The network", "Reading the file"
_TRANSLATING = "Translation"
_EFFORTS = "For a text model. low: n-grams alone; auto (the default): BERT where they are unsure; full: BERT always."
_TASKS = "classify, regress, multilabel, tag, answer, translate; by default inferred from the data."

ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model folder, an ONNX bundle, or a model's hub name.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The model folder; by default NAME-model.")]
Curves = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="The curves, as .png or .svg; by default NAME-curves.png.")
]
OutTable = Annotated[Path | None, typer.Option("--out", metavar="FILE", help=".csv, .tsv, .xlsx, .jsonl or .parquet.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model that is at --out.")]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="Replace a file that this command did not write.")]
Lang = Annotated[Text, typer.Option(metavar="en|zh", help="The language of the notes, the scores and the pages.")]
TrueValues = Annotated[Text, typer.Option(metavar="COL", help="The true values, if named otherwise.")]
Effort = Annotated[Text, typer.Option(metavar="LEVEL", help=_EFFORTS)]
Explain = Annotated[bool | None, typer.Option("--explain", help="Add the columns or words that moved each prediction.")]
Coverage = Annotated[Text, typer.Option(metavar="0.9", help="Add an interval or a set that is right this often.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]

Target = Annotated[Texts, _option("--target", "COL", "The column to predict; several for labels in 0/1 columns.", _JOB)]
Task = Annotated[Text, _option("--task", "TASK", _TASKS, _JOB)]
Valid = Annotated[Text, _option("--valid", "FILE", "Validate on this file; by default a part of the data.", _JOB)]
Ignore = Annotated[Texts, _option("--ignore", "COL", "Leave a column out. Repeatable.", _JOB)]
Type = Annotated[Texts, _option("--type", "COL=TYPE", "number, category, text, string or date. Repeatable.", _JOB)]
SplitByGroup = Annotated[
    Text, _option("--split-by-group", "COL", "Validate on values of COL unseen in training.", _JOB)
]
SplitByTime = Annotated[Text, _option("--split-by-time", "COL", "Validate on the latest rows.", _JOB)]
ClassWeight = Annotated[Text, _option("--class-weight", "WEIGHTS", "balanced, or such as yes=5,no=1.", _JOB)]
Weight = Annotated[Text, _option("--weight", "COL", "The column of each row's weight in training.", _JOB)]
Metric = Annotated[Text, _option("--metric", "NAME", "What to optimise and judge by, such as pr_auc or mae.", _JOB)]
Cost = Annotated[Text, _option("--cost", "CLASS=N", "The cost of missing a class, as in Yes=10; others cost 1.", _JOB)]
Folds = Annotated[Text, _option("--folds", "K", "Also give a score by K-fold cross-validation.", _JOB)]
Positive = Annotated[Text, typer.Option(metavar="CLASS", help="The class to look for; by default the rarer of two.")]
Threshold = Annotated[Text, typer.Option(metavar="P", help="Predict the positive class from this probability on.")]
Top = Annotated[Text, typer.Option(metavar="N", help="Give only the N likeliest positives, in order.")]
Classes = Annotated[Text, _option("--classes", "A,B", "The classes, if few rows are labelled; or 0=bad,1=good.", _JOB)]
Unlabelled = Annotated[Text, _option("--unlabelled", "FILE", "More texts, for a model of few labels.", _JOB)]

Base = Annotated[Text, _option("--base", "NAME", "The hub name or folder of an encoder to start from.", _NETWORK)]
Size = Annotated[
    Text, _option("--size", "SIZE", "A new BERT or translation model: tiny, mini, small or base.", _NETWORK)
]
Layers = Annotated[Text, _option("--layers", "N", "Keep BERT's first N layers; or a new network's depth.", _NETWORK)]
Freeze = Annotated[Text, _option("--freeze", "N", "Do not train the embeddings and first N layers.", _NETWORK)]
MaxLength = Annotated[
    Text, _option("--max-length", "N", "Cut texts to N tokens; translation leaves longer ones out.", _NETWORK)
]
Preset = Annotated[Text, _option("--preset", "NAME", "ClassicMLP, MLPWithBatchNorm or MLPWithBNAndDropout.", _NETWORK)]

Time = Annotated[Text, _option("--time", "10m", "Fit the whole command into this; by default 30m on a CPU.", _TRAINING)]
Quality = Annotated[
    Text,
    _option(
        "--quality", "LEVEL", "fast, balanced (a CPU's default) or best. A table has only the last two.", _TRAINING
    ),
]
Epochs = Annotated[Text, _option("--epochs", "N", "Passes over the training rows.", _TRAINING)]
Steps = Annotated[Text, _option("--steps", "N", "Optimiser steps, in place of --epochs.", _TRAINING)]
BatchSize = Annotated[Text, _option("--batch-size", "N", "Rows per batch.", _TRAINING)]
Lr = Annotated[Text, _option("--lr", "RATE", "The peak learning rate.", _TRAINING)]
Seed = Annotated[Text, _option("--seed", "N", "Decides the split, the first weights and the order.", _TRAINING)]
Set = Annotated[Texts, _option("--set", "NAME=VALUE", "Any setting, such as hidden=64,64. Repeatable.", _TRAINING)]
Config = Annotated[Text, _option("--config", "FILE.toml", "Settings from a file; flags win over it.", _TRAINING)]
Device = Annotated[
    Text, typer.Option("--device", metavar="NAME", help="cpu, cuda or mps; by default cuda if present, else cpu.")
]

Source = Annotated[Text, _option("--source", "COL", "The column to translate from.", _TRANSLATING)]
TargetFile = Annotated[Text, _option("--target-file", "FILE", "The translation of each line of DATA.", _TRANSLATING)]
ValidTargetFile = Annotated[Text, _option("--valid-target-file", "FILE", "The same for --valid.", _TRANSLATING)]
Beam = Annotated[Text, _option("--beam", "N", "Outputs to follow at once; by default 4. 1 is greedy.", _TRANSLATING)]
NBest = Annotated[Text, _option("--n-best", "N", "Give the N best translations or answers.", _TRANSLATING)]
LengthPenalty = Annotated[Text, _option("--length-penalty", "X", "Higher favours longer; by default 1.", _TRANSLATING)]

Column = Annotated[Text, _option("--column", "COL", "The table column that holds the text.", _READING)]
Encoding = Annotated[Text, _option("--encoding", "NAME", "Such as utf-8 or gb18030; by default detected.", _READING)]
Sheet = Annotated[Text, _option("--sheet", "NAME", "A workbook's sheet, by name or number.", _READING)]
HeaderRow = Annotated[Text, _option("--header-row", "N", "The row of column names, from 1; 0 for none.", _READING)]
SetReading = Annotated[Texts, _option("--set", "NAME=VALUE", "A setting, such as detect_layout=false.", _READING)]
Separator = Annotated[Text, _option("--separator", "CHAR", "One character, or tab; by default detected.", _READING)]


Flags = dict[str, Any]  # The type of each flag, by the name of its parameter.
READING: Flags = {"encoding": Encoding, "sheet": Sheet, "header_row": HeaderRow, "separator": Separator}
TEXT_READING: Flags = {"column": Column, **READING}
USING: Flags = {**TEXT_READING, "set_": SetReading}  # How a command that uses a model reads its data.
LABELLED: Flags = {
    **{"target": Target, "task": Task, "ignore": Ignore, "type_": Type, "split_by_group": SplitByGroup},
    **{"split_by_time": SplitByTime, "class_weight": ClassWeight, "quality": Quality, "preset": Preset},
    "weight": Weight,
}
TRAINING: Flags = {
    **{"time": Time, "epochs": Epochs, "steps": Steps, "batch_size": BatchSize, "lr": Lr, "seed": Seed, "set_": Set},
    **{"config": Config, "base": Base, "size": Size, "layers": Layers, "freeze": Freeze, "max_length": MaxLength},
    "device": Device,
}
FEW_LABELS: Flags = {"classes": Classes, "unlabelled": Unlabelled}
JUDGING: Flags = {"metric": Metric, "cost": Cost, "positive": Positive, "folds": Folds}
PAIRED: Flags = {"source": Source, "target_file": TargetFile, "valid_target_file": ValidTargetFile}


def with_flags(**flags: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add flags to the signature that Typer reads. The decorated command gets their values as one dict, `flags`."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def command(**values: Any) -> None:
            function(flags={name: values.pop(name) for name in flags}, **values)

        own = [one for one in signature(function).parameters.values() if one.name != "flags"]
        added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in flags.items()]
        vars(command)["__signature__"] = Signature([*own, *added])
        command.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
        return command

    return decorate


def _assignments(flag: str, items: Texts, shape: str) -> dict[str, str]:
    pairs = [item.rpartition("=") if flag == "--type" else item.partition("=") for item in items or []]
    for item, (name, equals, _) in zip(items or [], pairs, strict=True):
        if not (name and equals):
            raise ConfigError(message("setting-not-an-assignment", flag=flag, item=item, shape=shape))
    return {name: value for name, _, value in pairs}


def _read_config(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(user_path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(message("setting-config-unreadable", path=path, error=error)) from None


def settings_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a command's flags into one dict of settings. A flag overrides `--set`, which overrides `--config`."""
    loose = _read_config(flags["config"]) if flags.get("config") else {}
    loose |= _assignments("--set", flags.get("set_"), "NAME=VALUE")
    named = {name: flags.get(name) for name in FLAGS}
    named |= {name: flags.get(name) or None for name in ("ignore", "target")}
    named["types"] = _assignments("--type", flags.get("type_"), "COL=TYPE") or None
    settings = {name.strip().replace("-", "_"): value for name, value in loose.items()}
    return settings | {name: value for name, value in named.items() if value is not None}


def variations(items: Texts) -> dict[str, list[str]]:
    """Parse each `--vary NAME=A,B`. A comma inside brackets belongs to its value, as in `hidden=[64,64],[128]`."""
    found: dict[str, list[str]] = {}
    for item in items or []:
        ((name, values),) = _assignments("--vary", [item], "NAME=A,B").items()
        parts = [part.strip() for part in re.findall(r"(?:\[[^\]]*\]|[^,，])+", values)]
        found.setdefault(name.strip().replace("-", "_"), []).extend(filter(None, parts))
    return found
