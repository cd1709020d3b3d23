"""Match different spellings of the same category or class."""

import re

import polars as pl

from addnorm.errors import listing
from addnorm.messages import Message, message
from addnorm.notices import notify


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


def spelled_as_known(strings: pl.Series, known: list[str]) -> pl.Series:
    """Write strings as `b'...'` if all `known` values are so: up to format 5, binary columns were learnt that way."""
    if not (any(known) and all(name.startswith(("b'", 'b"')) for name in known if name)):
        return strings
    return strings.replace({cell: str(cell.encode()) for cell in strings.unique() if cell and cell[:2] != "b'"})


def category_indices(labels: pl.Series, known: list[str]) -> pl.Series:
    """Return each label's index in `known`, matched by category key, or -1 if it is absent."""
    places = {key: place for place, key in enumerate(category_keys(pl.Series(known, dtype=pl.String)))}
    return category_keys(spelled_as_known(labels, known)).replace_strict(places, default=-1, return_dtype=pl.Int64)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
