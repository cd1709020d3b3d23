"""The flags that commands share, and how they combine into settings. `help.py` finds their help texts."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from addnorm.core.config import FLAGS
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import message


def _option(name: str, value: str, panel: str | None = None, help: str | None = None) -> Any:
    """Declare a flag that has a value. `Settings` validates a string, as it does values from Python or TOML."""
    return typer.Option(name, metavar=value, help=help, rich_help_panel=panel)


Text = str | None
Texts = list[str] | None
_JOB, _TRAINING, _NETWORK, _READING, _TRANSLATING = "job", "training", "network", "reading", "translation"
_FORECASTING = "forecasts"

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL")]
Out = Annotated[Path | None, typer.Option(metavar="DIR")]
OutTable = Annotated[Path | None, _option("--out", "FILE", help="out-table")]
Resume = Annotated[bool, typer.Option("--resume")]
Overwrite = Annotated[bool, typer.Option("--overwrite")]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="overwrite-file")]
Lang = Annotated[Text, typer.Option(metavar="en|zh")]
TrueValues = Annotated[Text, _option("--target", "COL", help="true-values")]
Effort = Annotated[Text, typer.Option(metavar="LEVEL")]
Explain = Annotated[bool | None, typer.Option("--explain")]
MinPrecision = Annotated[Text, typer.Option(metavar="0.95")]
Coverage = Annotated[Text, typer.Option(metavar="0.9")]
Verbose = Annotated[bool, typer.Option("--verbose")]
Json = Annotated[bool, typer.Option("--json")]

Target = Annotated[Texts, _option("--target", "COL", _JOB)]
Task = Annotated[Text, _option("--task", "TASK", _JOB)]
Valid = Annotated[Text, _option("--valid", "FILE", _JOB)]
Ignore = Annotated[Texts, _option("--ignore", "COL", _JOB)]
Type = Annotated[Texts, _option("--type", "COL=TYPE", _JOB)]
SplitByGroup = Annotated[Text, _option("--split-by-group", "COL", _JOB)]
SplitByTime = Annotated[Text, _option("--split-by-time", "COL", _JOB)]
ClassWeight = Annotated[Text, _option("--class-weight", "WEIGHTS", _JOB)]
Weight = Annotated[Text, _option("--weight", "COL", _JOB)]
Metric = Annotated[Text, _option("--metric", "NAME", _JOB)]
Cost = Annotated[Text, _option("--cost", "CLASS=N", _JOB)]
Folds = Annotated[Text, _option("--folds", "K", _JOB)]
Positive = Annotated[Text, typer.Option(metavar="CLASS")]
Threshold = Annotated[Text, typer.Option(metavar="P")]
Top = Annotated[Text, typer.Option(metavar="N")]
Classes = Annotated[Text, _option("--classes", "A,B", _JOB)]
Unlabelled = Annotated[Text, _option("--unlabelled", "FILE", _JOB)]
Words = Annotated[Text, _option("--words", "FILE", _JOB)]
Horizon = Annotated[Text, _option("--horizon", "N", _FORECASTING)]
Date = Annotated[Texts, _option("--date", "COL", _FORECASTING)]
Series = Annotated[Texts, _option("--series", "COL", _FORECASTING)]

Base = Annotated[Text, _option("--base", "NAME", _NETWORK)]
Size = Annotated[Text, _option("--size", "SIZE", _NETWORK)]
Layers = Annotated[Text, _option("--layers", "N", _NETWORK)]
Freeze = Annotated[Text, _option("--freeze", "N", _NETWORK)]
MaxLength = Annotated[Text, _option("--max-length", "N", _NETWORK)]
Preset = Annotated[Text, _option("--preset", "NAME", _NETWORK)]

Time = Annotated[Text, _option("--time", "10m", _TRAINING)]
Quality = Annotated[Text, _option("--quality", "LEVEL", _TRAINING)]
Epochs = Annotated[Text, _option("--epochs", "N", _TRAINING)]
Steps = Annotated[Text, _option("--steps", "N", _TRAINING)]
BatchSize = Annotated[Text, _option("--batch-size", "N", _TRAINING)]
Lr = Annotated[Text, _option("--lr", "RATE", _TRAINING)]
Seed = Annotated[Text, _option("--seed", "N", _TRAINING)]
Set = Annotated[Texts, _option("--set", "NAME=VALUE", _TRAINING)]
Config = Annotated[Text, _option("--config", "FILE.toml", _TRAINING)]
Device = Annotated[Text, typer.Option("--device", metavar="NAME")]

Source = Annotated[Text, _option("--source", "COL", _TRANSLATING)]
TargetFile = Annotated[Text, _option("--target-file", "FILE", _TRANSLATING)]
ValidTargetFile = Annotated[Text, _option("--valid-target-file", "FILE", _TRANSLATING)]
Beam = Annotated[Text, _option("--beam", "N", _TRANSLATING)]
NBest = Annotated[Text, _option("--n-best", "N", _TRANSLATING)]
LengthPenalty = Annotated[Text, _option("--length-penalty", "X", _TRANSLATING)]

Column = Annotated[Text, _option("--column", "COL", _READING)]
Encoding = Annotated[Text, _option("--encoding", "NAME", _READING)]
Sheet = Annotated[Text, _option("--sheet", "NAME", _READING)]
HeaderRow = Annotated[Text, _option("--header-row", "N", _READING)]
SetReading = Annotated[Texts, _option("--set", "NAME=VALUE", _READING, help="set-reading")]
Separator = Annotated[Text, _option("--separator", "CHAR", _READING)]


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
FEW_LABELS: Flags = {"classes": Classes, "unlabelled": Unlabelled, "words": Words}
JUDGING: Flags = {"metric": Metric, "cost": Cost, "positive": Positive, "folds": Folds}
FORECASTING: Flags = {"horizon": Horizon, "date": Date, "series": Series}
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
    named |= {name: flags.get(name) or None for name in ("ignore", "target", "date", "series")}
    named["types"] = _assignments("--type", flags.get("type_"), "COL=TYPE") or None
    settings = {name.strip().replace("-", "_"): value for name, value in loose.items()}
    if "lang" not in flags:  # Only training keeps it, for the command that repeats a run. `Program` applies it.
        settings.pop("lang", None)
    return settings | {name: value for name, value in named.items() if value is not None}


def early_flags(words: Sequence[str]) -> tuple[Any, bool]:
    """Return the language that a command line asks for, and whether it has --json, even if Typer will refuse it."""
    words = list(takewhile(lambda word: word != "--", words))
    pairs = [(word.split("=", 1) if "=" in word else [word, following]) for word, following in pairwise([*words, ""])]
    values, sets = dict(pairs), [value for flag, value in pairs if flag == "--set" and value.startswith("lang=")]
    flags = {"lang": values.get("--lang") or None, "set_": sets}
    with suppress(ConfigError):  # The command reports it.
        if os.path.isfile(user_path(config := values.get("--config", ""))):  # noqa: PTH113 (A pipe can be read only once.)
            return settings_from(flags | {"config": config}).get("lang"), "--json" in words
    return settings_from(flags).get("lang"), "--json" in words


def variations(items: Texts) -> dict[str, list[str]]:
    """Parse each `--vary NAME=A,B`. A comma inside brackets belongs to its value, as in `hidden=[64,64],[128]`."""
    found: dict[str, list[str]] = {}
    for item in items or []:
        ((name, values),) = _assignments("--vary", [item], "NAME=A,B").items()
        parts = [part.strip() for part in re.findall(r"(?:\[[^\]]*\]|[^,，])+", values)]
        found.setdefault(name.strip().replace("-", "_"), []).extend(filter(None, parts))
    return found
