"""When two cells name the same category or class."""

import re

import polars as pl


def category_keys(strings: pl.Series) -> pl.Series:
    """`Yes`, `yes` and `ＹＥＳ` share a key, as do `1` and `1.0`. `007` and `7` do not, nor the letters `A` and `a`."""
    keys = strings.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)(\.0+|,00?)$", "$1")
    return keys.zip_with((keys.str.len_chars() == 1).fill_null(True), keys.str.to_lowercase())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
