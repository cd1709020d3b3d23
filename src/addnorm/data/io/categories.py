"""Match different spellings of the same category or class."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from addnorm.core.errors import listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.dates import date_readings, date_shaped
from addnorm.data.io.numbers import SKIP_MARKS, number_parts, number_values, standard_unit
from addnorm.data.io.table import Table

FLAGS = [  # Each pair of words for no and yes.
    *(("0", "1"), ("false", "true"), ("no", "yes"), ("否", "是"), ("n", "y"), ("f", "t")),
    *(("falsch", "wahr"), ("faux", "vrai"), ("falso", "verdadero")),
]


def category_keys(strings: pl.Series) -> pl.Series:
    """Normalise spellings: `Yes`, `yes` and `ＹＥＳ` match, as do `1` and `1.0`; not `007` and `7`, nor `A` and `a`."""
    keys = strings.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)(\.0+|,00?)$", "$1")
    return keys.zip_with((keys.str.len_chars() == 1).fill_null(True), keys.str.to_lowercase())


def usual_spellings(labels: pl.Series, where: Message) -> dict[str, str]:
    """Map each label to the commonest spelling among the labels that share its category key."""
    counts = pl.DataFrame({"key": category_keys(labels), "label": labels}).group_by("key", "label").len()
    groups = counts.sort(["len", "label"], descending=[True, False]).group_by("key").agg("label")["label"].to_list()
    if merged := sorted(" = ".join(names) for names in groups if len(names) > 1):
        notify(message("spellings-merged", where=where, labels=listing(merged, 4)))
    return {name: names[0] for names in groups for name in names}


def _spelled_as_known(strings: pl.Series, known: list[str]) -> pl.Series:
    """Write strings as `b'...'` if all `known` values are so: up to format 5, binary columns were learnt that way."""
    if not (any(known) and all(name.startswith(("b'", 'b"')) for name in known if name)):
        return strings
    return strings.replace({cell: str(cell.encode()) for cell in strings.unique() if cell and cell[:2] != "b'"})


def without_skips(strings: pl.Series) -> pl.Series:
    """Return the strings with null for each skipped question, such as (跳过)."""
    if not (is_bracketed := strings.str.contains_any(["(", "（"])).any():  # A wide table needs this to be quick.
        return strings
    marks = strings.filter(is_bracketed & (strings.str.len_bytes() < 30)).unique()
    marks = marks.filter(category_keys(marks).is_in(SKIP_MARKS))
    return strings.set(strings.is_in(marks.to_list()).fill_null(False), None) if len(marks) else strings


def flag_values(keys: Collection[str]) -> dict[str, int]:
    """Return 0 or 1 for the category keys of one pair such as no and yes, if the others hold no digit or flag."""
    words = {key.lower() for key in keys}
    pairs = [pair for pair in FLAGS if words.intersection(pair) and (pair[0] != "f" or words.issuperset(pair))]
    if len(pairs) != 1 or any(re.search(r"\d", word) for word in words.difference(pairs[0])):
        return {}
    return {key: pairs[0].index(key.lower()) for key in keys if key.lower() in pairs[0]}


def _meanings(keys: list[str]) -> list[tuple[object, str]]:
    """Return the date, the number or else the text that each category key stands for, and a number's unit."""
    parts, dates = number_parts(cells := pl.Series(keys, dtype=pl.String)), date_readings(cells)
    points = number_values(parts, ".")
    numbers = np.where(np.isnan(points), number_values(parts, ","), points)
    is_date = date_shaped(cells).to_numpy() & (dates.month_first == dates.day_first)
    units = parts.select(pl.concat_str("money", "unit", ignore_nulls=True)).to_series()
    return [
        (("date", day), "") if dated else (float(f"{x:.15g}"), standard_unit(unit)) if abs(x) < 1e15 else (key, "")
        for key, dated, day, x, unit in zip(keys, is_date, dates.day_first, numbers, units, strict=True)
    ]


def _other_spellings(keys: list[str], known: list[str]) -> dict[str, str]:
    """Map those of a file's `keys` that are not `known` to the one known key, if any, that has the same value."""
    unknown, present = sorted(set(keys).difference(known)), set(keys)
    found = {key: "" for key in unknown if key in SKIP_MARKS and "" in known}
    values = {value: (key, unit) for key, (value, unit) in zip(known, _meanings(known), strict=True)}
    if len(values) == len(known):  # Otherwise the spelling tells some of the known keys apart.
        for key, (value, unit) in zip(unknown, _meanings(unknown), strict=True):
            ours, our_unit = values.get(value, (None, ""))
            is_next_code = re.fullmatch(r"\d+\.10", key) and (ours in present or f"{key[:-2]}9" in known)
            if ours and not is_next_code and (unit == our_unit or not (unit and our_unit)):
                found[key] = ours
    flags = {value: key for key, value in flag_values(known).items()}
    theirs = flag_values([key for key in unknown if key not in found])
    return found | {key: flags[value] for key, value in theirs.items() if value in flags}


def with_written_spellings(table: Table, name: str) -> Table:
    """Give each value that joining respelled one of the spellings in the files, as the name of a class needs."""
    if not table.is_respelled(name):
        return table
    cells = pl.DataFrame({"new": table.strings(name), "old": table.as_written().strings(name)})
    unchanged = pl.col("old").filter(pl.col("old") == pl.col("new")).first()
    names = cells.select(pl.coalesce(unchanged, pl.col("old").first()).over("new")).to_series()
    return table.with_column(table.find(name, "to use as the target"), names)


def category_indices(
    labels: pl.Series,
    known: list[str],
    where: Message | None = None,
    exact: bool = False,
    among: pl.Series | None = None,
) -> pl.Series:
    """Return each label's index in `known`, matched by category key, or -1 if it is absent.

    Unless `exact`, 3 also matches 0003, 1 matches TRUE, and 0.05 matches 5%. With `where`, a note says so.
    If the labels are a chunk of a column, `among` is the census of that column.
    """
    places = {key: place for place, key in enumerate(category_keys(pl.Series(known, dtype=pl.String)))}
    keys = category_keys(_spelled_as_known(labels, known))
    indices = keys.replace_strict(places, default=-1, return_dtype=pl.Int64)
    if exact or not (indices < 0).any():
        return indices
    present = keys if among is None or among is labels else pl.concat([keys, category_keys(among)])
    if not (others := _other_spellings(present.drop_nulls().unique().to_list(), list(places))):
        return indices
    if where and (pairs := [f"{theirs} = {known[places[ours]]}" for theirs, ours in others.items() if ours]):
        notify(message("spellings-matched", where=where, cells=listing(pairs, 4)))
    return keys.replace(others).replace_strict(places, default=-1, return_dtype=pl.Int64)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
