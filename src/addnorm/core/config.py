"""Every setting a user can give, checked in one place for the command line, a TOML file and Python."""

import codecs
import csv
import io
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Self

from addnorm.core.errors import ConfigError, cause_of, invalid_setting, listing, suggestion
from addnorm.core.messages import Message, language_code, lookup, message, using_language
from addnorm.core.shapes import SIZES

ACTIVATIONS = ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "none")
NORMS = ("none", "batch", "layer", "group")
COLUMN_TYPES = ("number", "category", "text", "date", "string")
QUALITIES = ("fast", "balanced", "best")
EFFORTS = ("low", "auto", "full")
READING = ("encoding", "sheet", "header_row", "separator")
LAYOUT = ("detect_layout", "join_sheets", "merge_annotations", "check_cells", "fill_down")  # Given with --set.
LABEL_READING = ("empty_labels", "missing_labels")
# Settings that have their own command-line flag. The rest are given with --set.
FLAGS = (
    *READING,
    *("target", "task", "base", "preset", "epochs", "steps", "time", "batch_size", "lr", "max_length"),
    *("quality", "layers", "freeze", "seed", "device", "size", "column", "lang", "effort"),
    *("explain", "coverage", "min_precision", "metric", "cost", "folds", "threshold", "positive", "top"),
    *("class_weight", "weight", "split_by_group", "split_by_time", "classes", "unlabelled", "words"),
    *("horizon", "date", "series"),
    *("source", "target_file", "valid_target_file", "beam", "n_best", "length_penalty"),
)
# Groups of settings that choose a method, or that apply only once a model is trained.
FEW_LABELS = ("few_labels", "classes", "unlabelled", "unlabelled_rows")
NEW_BERT = ("size", "width", "heads", "inner_width", "positions", "vocab_size", "lowercase")
FINE_TUNING = (  # Each of these asks for BERT's layers to be trained by steps.
    *("epochs", "steps", "lr", "head_lr", "batch_size", "accumulate", "layers", "freeze", "dropout", "weight_decay"),
    *("warmup", "clip", "patience", "validate_every", "pretrained", *NEW_BERT),
)
PRETRAINING = (
    "column",
    "documents",
    "mlm",
    "nsp",
    "whole_word",
    "add_characters",
    "optimizer",
    "short_share",
    "bag_of_words",
)
PREDICTING = ("effort", "explain", "coverage", "min_precision", "top")  # For a trained model of labelled rows.
DECODING = ("beam", "n_best", "length_penalty")
PLAIN_MLP = ("preset", "activation", "slope", "norm", "groups")  # Each selects one MLP, not the ensemble.
SCORING_A_CORPUS = ("column", "documents", "whole_word", "max_length", "valid_rows")
MLP_PRESETS = ("ClassicMLP", "MLPWithBatchNorm", "MLPWithBNAndDropout")
DEFAULT_CPU_SECONDS = 30 * 60
_WIDEST_LAYER, _LONGEST_HORIZON = 65_536, 1000

Parser = Callable[[Any], Any]  # Takes a value or its string form; raises a ValueError whose message is what it wants.


def _number(wanted: Message, allowed: Callable[[float], bool], kind: type = float) -> Parser:
    def parse(value: Any) -> Any:
        try:
            number = float(value)
        except (TypeError, ValueError):
            raise ValueError(wanted) from None
        if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number or not allowed(number):
            raise ValueError(wanted)
        return kind(number)

    return parse


def _whole(least: int, most: int | None = None) -> Parser:
    wanted = message("setting-wants-whole-between" if most else "setting-wants-whole", least=least, most=most)
    return _number(wanted, lambda n: least <= n <= (most or math.inf), int)


def _between(least: float, most: float) -> Parser:
    return _number(message("setting-wants-between", least=least, most=most), lambda n: least <= n <= most)


_count, _whole_number, _beams, _weight = _whole(1), _whole(0), _whole(1, 64), _between(1e-6, 1e6)
_positive = _number(message("setting-wants-positive"), lambda n: n > 0)
_not_negative = _number(message("setting-wants-not-negative"), lambda n: n >= 0)
_fraction = _number(message("setting-wants-fraction"), lambda n: 0 <= n < 1)


def _share(value: Any) -> float:
    """Parse a fraction between 0 and 1, which may be written as a percentage such as `90%`."""
    is_percentage = isinstance(value, str) and value.strip().endswith(("%", "％"))
    scale = 100 if is_percentage else 1
    parse = _number(message("setting-wants-probability"), lambda n: 0 < n < scale)
    return parse(value.strip()[:-1] if is_percentage else value) / scale


def normalise_name(name: object) -> str:
    """Return a name in lower case, without spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", str(name)).lower()


def _choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        for choice in choices:
            if normalise_name(choice) == normalise_name(value):
                return choice
        raise ValueError(message("setting-wants-choice", choices=", ".join(choices)))

    return parse


def _boolean(value: Any) -> bool:
    aliases = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
    return _choice("true", "false")(aliases.get(str(value).lower(), value)) == "true"


def _duration(value: Any) -> float:
    """Parse a duration into seconds: `90`, `90s`, `10m` or `1h30m`."""
    part = r"(\d+(?:\.\d+)?)\s*(h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
    text = f"{value:.20f}" if isinstance(value, float) else str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    seconds = sum(float(number) * {"h": 3600, "m": 60, "s": 1}[unit[0]] for number, unit in re.findall(part, text))
    if not re.fullmatch(f"({part})+", text) or seconds <= 0:
        raise ValueError(message("setting-wants-duration"))
    return seconds


def byte_count(name: str, value: Any) -> int:
    """Parse a size such as `30MB`, `1.5 GB` or `512KiB`. A bare number is bytes, and is refused under 1,000."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([kmg])(i)?)?b?", str(value).strip().lower())
    size = found and float(found[1]) * (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    if not size or size < 1000:
        raise invalid_setting(name, repr(value), message("setting-wants-size"))
    return int(size)


def format_duration(seconds: float) -> str:
    """Format seconds as a value for the `time` setting, rounded up: `45s`, `2m30s`, `17m`, `1h05m`."""
    whole = math.ceil(seconds)
    if whole < 60:
        return f"{whole}s"
    if whole < 600 and whole % 60:
        return f"{whole // 60}m{whole % 60:02}s"
    minutes = math.ceil(whole / 60)
    return f"{minutes}m" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def duration(seconds: float) -> Message:
    """Return `format_duration` as a message, for a time that is told and not typed."""
    parts = {unit: int(count) for count, unit in re.findall(r"(\d+)([hms])", format_duration(seconds))}
    return lookup("duration", "".join(parts), h=parts.get("h"), m=parts.get("m"), s=parts.get("s"))


def _widths(value: Any) -> tuple[int, ...]:
    parts = value if isinstance(value, list | tuple) else re.findall(r"[^\s,\[\]]+", str(value))
    try:
        return tuple(map(_whole(1, _WIDEST_LAYER), parts))
    except ValueError:
        raise ValueError(message("setting-wants-widths", most=_WIDEST_LAYER)) from None


def _names(value: Any) -> tuple[str, ...]:
    return (str(value),) if isinstance(value, str | int) else tuple(str(name) for name in value)


def _tag_names(value: Any) -> tuple[str, ...]:
    return _names(re.findall(r"""[^\s,，\[\]"']+""", value) if isinstance(value, str) else value)


def _target(value: Any) -> str:
    """Return the target column's name. Several names are joined into one line of CSV, as in `--target a,b`."""
    if hasattr(value, "dtype") and len(getattr(value, "shape", ())):
        raise ValueError(message("setting-wants-column"))
    if not isinstance(value, list | tuple) or len(value) == 1:
        return _names(value)[0] if isinstance(value, list | tuple) else str(value)
    return _list(value)


def _list(value: Any) -> str:
    """Return some names, or none, as one line of CSV. `listed` is the inverse."""
    if isinstance(value, str):
        return value
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()


def listed(line: str | None) -> list[str]:
    """Return the names in a setting that lists them, as in `a,b`."""
    return [part.strip() for part in next(csv.reader([" ".join((line or "").replace("，", ",").splitlines())]), [])]


def _types(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(message("setting-wants-types"))
    return {str(name): _choice(*COLUMN_TYPES)(kind) for name, kind in value.items()}


def _class_weight(value: Any) -> str | dict[str, float] | None:
    """Parse class weights: `balanced`, `none`, a mapping, or a string such as `yes=5,no=1`."""
    if (word := str(value).strip().lower()) in ("balanced", "none"):
        return None if word == "none" else word
    try:
        if not isinstance(value, Mapping):
            match = re.fullmatch(r"(?:[^=]+=[^=,，]+(?:[,，]|$))+", str(value))
            value = dict(re.findall(r"([^=]+)=([^=,，]+)[,，]?", match.group() if match else ""))
        weights = {str(name).strip(): _weight(weight) for name, weight in value.items()}
    except ValueError:
        weights = {}
    if not weights:
        raise ValueError(message("setting-wants-class-weights"))
    return weights


def _costs(value: Any) -> dict[str, float]:
    with suppress(ValueError):
        if isinstance(costs := _class_weight(value), dict):
            return costs
    raise ValueError(message("setting-wants-costs"))


def _classes(value: Any) -> dict[str, str]:
    """Parse classes into each one's name: a list, a mapping, or a string such as `体育,财经` or `0=差评,1=好评`."""
    if not isinstance(value, Mapping):
        items = re.split("[,，、]", value) if isinstance(value, str) else map(str, value)
        pairs = [re.split("[=＝]", item, maxsplit=1) for item in items if item.strip()]
        value = {pair[0]: pair[-1] for pair in pairs} if len({pair[0] for pair in pairs}) == len(pairs) else {}
    names = {str(code).strip(): str(name).strip() for code, name in value.items()}
    if len({code.lower() for code in names}) < max(2, len(value)) or not all([*names, *names.values()]):
        raise ValueError(message("setting-wants-classes"))
    return names


def _encoding(value: Any) -> str:
    try:
        b"a".decode(str(value), errors="ignore")
    except LookupError:
        raise ValueError(message("setting-wants-encoding")) from None
    return codecs.lookup(value).name


def _path(wanted: Message) -> Parser:
    def parse(value: Any) -> str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError(wanted)
        return os.fspath(value)

    return parse


def _separator(value: Any) -> str:
    text = "\t" if value in ("tab", "\\t") else str(value)
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(message("setting-wants-separator"))
    return text


def _device(value: Any) -> str:
    text = str(value).lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", text):
        raise ValueError(message("setting-wants-device"))
    return text


def _language(value: Any) -> str:
    return _choice("en", "zh")(language_code(value))


def _setting(parse: Parser, default: Any = None) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's settings, validated. None leaves the choice to addnorm. docs/reference.md describes each setting."""

    # Reading
    encoding: str | None = _setting(_encoding)
    sheet: str | None = _setting(str)
    header_row: int | None = _setting(_whole_number)
    separator: str | None = _setting(_separator)
    detect_layout: bool = _setting(_boolean, True)
    join_sheets: bool = _setting(_boolean, True)
    merge_annotations: bool = _setting(_boolean, True)
    check_cells: bool = _setting(_boolean, True)
    fill_down: str | None = _setting(_list)
    empty_labels: str | None = _setting(_choice("unlabelled", "none"))
    missing_labels: str | None = _setting(_list)
    tag_names: tuple[str, ...] = _setting(_tag_names, ())
    day_first: bool | None = _setting(_boolean)
    span_ends: str | None = _setting(_choice("exclusive", "inclusive"))
    # The task and the validation split
    target: str | None = _setting(_target)
    task: str | None = _setting(normalise_name)  # Checked against the registered tasks when one is chosen.
    ignore: tuple[str, ...] = _setting(_names, ())
    types: dict[str, str] | None = _setting(_types)  # noqa: RUF009 (returns a field)
    valid_share: float | None = _setting(_number(message("setting-wants-share"), lambda n: 0 < n < 1))
    split: str | None = _setting(_choice("auto", "random"))
    split_by_group: str | None = _setting(str)
    split_by_time: str | None = _setting(str)
    class_weight: str | dict[str, float] | None = _setting(_class_weight)  # noqa: RUF009
    weight: str | None = _setting(str)
    # Scores and decisions
    metric: str | None = _setting(lambda value: re.sub(r"[\s-]", "_", str(value).strip().lower()))
    cost: dict[str, float] | None = _setting(_costs)  # noqa: RUF009
    positive: str | None = _setting(str)
    threshold: float | None = _setting(_share)
    folds: int | None = _setting(_whole(2, 20))
    # BERT
    base: str | None = _setting(_path(message("setting-wants-base")))
    quality: str | None = _setting(_choice(*QUALITIES))
    max_length: int | None = _setting(_whole(5))
    truncate: str | None = _setting(_choice("head_tail", "head"))
    layers: int | None = _setting(_count)
    freeze: int | None = _setting(_whole_number)
    head_lr: float | None = _setting(_positive)
    pretrained: bool | None = _setting(_boolean)
    # Few labels
    few_labels: bool | None = _setting(_boolean)
    classes: dict[str, str] | None = _setting(_classes)  # noqa: RUF009
    unlabelled: str | None = _setting(_path(message("setting-wants-texts-path")))
    unlabelled_rows: int | None = _setting(_whole_number)
    words: str | None = _setting(_path(message("setting-wants-words-path")))
    # A text model's n-gram model
    ngrams: bool | None = _setting(_boolean)
    ngram_rows: int | None = _setting(_count)
    bert_rows: int | None = _setting(_count)
    effort: str | None = _setting(_choice(*EFFORTS))
    # What `predict` adds
    explain: bool | None = _setting(_boolean)
    coverage: float | None = _setting(_share)
    min_precision: float | None = _setting(_share)
    top: int | None = _setting(_count)
    # A new BERT, or a translation model
    size: str | None = _setting(_choice(*SIZES))
    width: int | None = _setting(_count)
    heads: int | None = _setting(_count)
    inner_width: int | None = _setting(_count)
    positions: str | None = _setting(_choice("learned", "sinusoidal"))
    vocab_size: int | None = _setting(_whole(10, 1_000_000))
    lowercase: bool | None = _setting(_boolean)
    # Pre-training
    column: str | None = _setting(str)
    documents: str | None = _setting(_choice("blank_line", "line", "file"))
    mlm: bool | None = _setting(_boolean)
    nsp: bool | None = _setting(_boolean)
    whole_word: bool | None = _setting(_boolean)
    add_characters: bool | None = _setting(_boolean)
    optimizer: str | None = _setting(_choice("muon", "adamw"))
    short_share: float | None = _setting(_fraction)
    bag_of_words: float | None = _setting(_not_negative)
    # Translation
    source: str | None = _setting(str)
    target_file: str | None = _setting(_path(message("setting-wants-text-path")))
    valid_target_file: str | None = _setting(_path(message("setting-wants-text-path")))
    decoder_layers: int | None = _setting(_count)
    pre_norm: bool | None = _setting(_boolean)
    label_smoothing: float | None = _setting(_fraction)
    shared_vocabulary: bool | None = _setting(_boolean)
    beam: int | None = _setting(_beams)
    n_best: int | None = _setting(_beams)
    length_penalty: float | None = _setting(_between(0, 5))
    # Forecasts
    horizon: int | None = _setting(_whole(1, _LONGEST_HORIZON))
    date: tuple[str, ...] = _setting(_names, ())
    series: tuple[str, ...] = _setting(_names, ())
    known: str | None = _setting(_list)
    frequency: str | None = _setting(_choice("hour", "day", "week", "month", "quarter", "year"))
    aggregate: str | None = _setting(_choice("sum", "mean"))
    gaps: str | None = _setting(_choice("zero", "unknown"))
    holidays: bool | None = _setting(_boolean)
    # MLP
    trees: bool | None = _setting(_boolean)
    members: int | None = _setting(_whole(1, 256))
    select_columns: bool | None = _setting(_boolean)
    preset: str | None = _setting(_choice(*MLP_PRESETS))
    hidden: tuple[int, ...] | None = _setting(_widths)
    activation: str | None = _setting(_choice(*ACTIVATIONS))
    slope: float | None = _setting(_not_negative)
    norm: str | None = _setting(_choice(*NORMS))
    groups: int | None = _setting(_count)
    # Any network
    dropout: float | None = _setting(_fraction)
    output_activation: str = _setting(_choice("none", "relu"), "none")
    # Training
    epochs: float | None = _setting(_positive)
    steps: int | None = _setting(_count)
    time: float | None = _setting(_duration)
    batch_size: int | None = _setting(_count)
    accumulate: int = _setting(_count, 1)
    lr: float | None = _setting(_positive)
    weight_decay: float | None = _setting(_not_negative)
    warmup: float | None = _setting(_fraction)
    clip: float = _setting(_not_negative, 1.0)
    patience: int | None = _setting(_whole_number)
    validate_every: int | None = _setting(_count)
    valid_rows: int | None = _setting(_count)
    checkpoint_every: float = _setting(_duration, 120.0)
    seed: int = _setting(_whole(0, 2**32 - 1), 0)
    device: str = _setting(_device, "auto")
    precision: str = _setting(_choice("auto", "fp32", "bf16"), "auto")
    # Output
    lang: str | None = _setting(_language)
    report: bool = _setting(_boolean, True)

    def __post_init__(self) -> None:
        """Parse every value, and refuse invalid or conflicting ones. None is replaced by the field's default."""
        for item in fields(self):
            value = getattr(self, item.name)
            try:
                object.__setattr__(self, item.name, item.default if value is None else item.metadata["parse"](value))
            except (TypeError, ValueError) as error:
                shown = f"<{type(value).__name__}>" if len(getattr(value, "shape", ())) else repr(value)
                raise invalid_setting(item.name, shown, cause_of(error)) from None
        self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise ConfigError(message("setting-epochs-and-steps"))
        if self.base is not None and (shaped := self.given_among(NEW_BERT)):
            raise ConfigError(message("setting-shape-with-base", settings=listing(shaped)))
        if self.target_file is not None and (named := self.given_among(["target", "source"])):
            raise ConfigError(message("setting-column-with-target-file", name=named[0]))
        if self.split_by_group is not None and self.split_by_time is not None:
            raise ConfigError(message("setting-two-splits"))
        if self.cost and self.class_weight:
            raise ConfigError(message("setting-cost-with-class-weight"))
        if self.members is not None and (plain := self.given_among(PLAIN_MLP)):
            raise ConfigError(message("setting-members-of-plain-mlp", settings=listing(plain)))
        if self.mlm is False and self.nsp is False:
            raise ConfigError(message("setting-no-objective"))

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build settings from the user's names and values, and refuse a name that does not exist."""
        known = [item.name for item in fields(cls)]
        for name in given:
            if name not in known:
                raise ConfigError(message("setting-unknown", name=name, suggestion=suggestion(name, known)))
        return cls(**given)

    @staticmethod
    def for_inference(given: Mapping[str, Any], *others: str) -> "InferenceSettings":
        """Build settings for using a trained model: only those for reading files, and `others`, are allowed."""
        allowed = dict.fromkeys((*READING, *LAYOUT, *LABEL_READING, *others))
        for name, value in given.items():
            if name not in allowed and value is not None:
                raise ConfigError(message("setting-not-here", name=name, suggestion=suggestion(name, allowed)))
        return InferenceSettings.of(given)

    @property
    def ignored_names(self) -> list[str]:
        """The column names that `ignore` may mean: each entry as it is, and the names that it lists, as in `a,b`."""
        return [name for entry in self.ignore for name in [entry, *listed(entry)]]

    @property
    def target_parts(self) -> list[str]:
        """The column names in `target` if it lists several, and otherwise an empty list."""
        return parts if len(parts := listed(self.target)) > 1 else []

    @property
    def describes_table(self) -> bool:
        """Whether the user gave a setting that only a table has, so that a text file must be read as one."""
        return self.separator is not None or self.header_row is not None

    def given_among(self, names: Iterable[str]) -> list[str]:
        """Return each of `names` whose setting differs from its default."""
        given = self.given()
        return [name for name in names if name in given]

    def given(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults, in the form that `Settings.of` accepts."""
        return {item.name: value for item in fields(self) if (value := getattr(self, item.name)) != item.default}


class InferenceSettings(Settings):
    """The settings for using a trained model, which reads only the columns that it expects."""


def require_count(name: str, value: object, most: int | None = None) -> None:
    """Refuse an argument that is not a whole number from 1 to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= (most or math.inf):
        expected = message("setting-wants-count-up-to" if most else "setting-wants-whole", least=1, most=most)
        raise invalid_setting(name, repr(value), expected)


def given_or(value: Any, default: Any) -> Any:
    return default if value is None else value


def chosen_language(wanted: Any) -> AbstractContextManager[None]:
    """Set the language of messages inside a `with` block to the user's `lang`, if one is given."""
    return using_language(Settings(lang=wanted or None).lang)
