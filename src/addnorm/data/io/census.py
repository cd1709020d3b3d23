"""A column's census: a small table from which the column of a file of any size is judged.

How a column is read depends on all its cells: they decide its decimal mark, its order of day and month, and whether it
is refused. A census lists each distinct cell with the number of rows that have it, in order of appearance. If there
are too many, it is *thinned*: of the cells of one kind it lists only the first, and adds the others' rows to theirs.
Cells are of one kind if every rule for reading treats them alike. Numbers must also be close in size.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.data.io.categories import FLAGS
from addnorm.data.io.dates import date_readings, date_shaped
from addnorm.data.io.numbers import WHOLE_OR_THOUSANDS, number_parts, number_values, tidy
from addnorm.data.io.table import Table

_SIZES_PER_DECADE = 20
_EXAMPLES = 12  # The cells that are kept of a kind that is no number. Some rules ask whether ten cells differ.
_FLAG_WORDS = [word for pair in FLAGS for word in pair]
_DIGIT_FORMS = (r"^0\d", r"\.", r"\.1$", r"\.10$", r"^[0-9]+$", WHOLE_OR_THOUSANDS)


def _sizes(values: pl.Series, edges: Sequence[float]) -> pl.Series:
    """Return one label for the numbers that are close in size, and on the same side of 0 and of each edge."""
    number = pl.lit(values.fill_nan(None))
    size = (number.abs().log10() * _SIZES_PER_DECADE).floor()
    return pl.select(pl.struct(size=size, side=sum((number - edge).sign() for edge in [0, *edges]))).to_series()


def _spelled_kinds(cells: pl.Series, edges: Sequence[float]) -> pl.DataFrame:
    """Return the kinds of cells that may be other than plain numbers."""
    tidied = tidy(cells)
    parts, is_date = number_parts(tidied), date_shaped(tidied)
    kinds = parts.select(
        "scale",
        "money",
        "unit",
        digits=pl.col("digits").str.replace_all(r"\d+", "0"),
        word=pl.when(tidied.is_null() | tidied.is_in(_FLAG_WORDS)).then(cells),
        has_digit=tidied.str.contains(r"\d"),
        is_date=is_date,
        **{f"with{mark}": _sizes(pl.Series(number_values(parts, mark)), edges) for mark in ".,"},
    )
    if not kinds["has_digit"].any():
        return kinds
    dates = date_readings(tidied)
    month_first, day_first = np.isnan(dates.month_first), np.isnan(dates.day_first)
    marks = [month_first, day_first, dates.month_first == dates.day_first, dates.is_ordered, dates.is_dotted]
    return kinds.with_columns(date=np.packbits([*marks, dates.fits_year_first], axis=0)[0])


def _kinds(cells: pl.Series, edges: Sequence[float]) -> tuple[pl.Series, pl.Series]:
    """Return a label for the kind of each cell, and whether that is a plain number. Those need no slow parser."""
    numbers = cells.cast(pl.Float64, strict=False)
    is_plain = (numbers.is_finite() & ~cells.str.contains(r"^\d{8}$")).fill_null(False)  # 20240305 may be a date.
    forms = {f"form{place}": cells.str.contains(form) for place, form in enumerate(_DIGIT_FORMS)}
    kinds = pl.DataFrame({"plain": _sizes(numbers, edges), **forms})
    if not is_plain.all():
        spelled = _spelled_kinds(cells.filter(~is_plain), edges).hash_rows()
        kinds = kinds.with_columns(
            spelled=pl.zeros(len(cells), pl.UInt64, eager=True).scatter((~is_plain).arg_true(), spelled)
        )
    return kinds.hash_rows(), is_plain


def counted(census: Table | None, chunk: Table, name: str, most: int, edges: Sequence[float] = ()) -> Table:
    """Add a chunk to the census of a file's column, which is thinned once it has over `most` cells.

    Numbers on different sides of one of the `edges` are of different kinds.
    """
    tables = [chunk] if census is None else [census, chunk]
    rows = pl.concat(pl.DataFrame({"cell": x.raw(name), "place": x.places, "rows": x.weights}) for x in tables)
    totals = pl.col("place").first(), pl.col("rows").sum()
    rows = rows.group_by("cell", maintain_order=True).agg(totals)
    if is_thinned := len(rows) > most or tables[0].is_thinned:
        kinds, is_plain = _kinds(replace(chunk, frame=rows).strings("cell"), edges)
        is_kept = pl.int_range(pl.len()).over("kind") < pl.when(is_plain).then(1).otherwise(_EXAMPLES)
        stand_in = pl.when(is_kept).then("place").otherwise(pl.col("place").first().over("kind"))
        groups = rows.with_columns(kind=kinds).group_by(stand_in.alias("stand_in"), maintain_order=True)
        rows = groups.agg(pl.col("cell").first(), *totals)
    frame = pl.DataFrame({name: rows["cell"]})
    places, counts = rows["place"].to_numpy(), rows["rows"].to_numpy()
    return replace(chunk, frame=frame, places=places, counts=counts, is_thinned=is_thinned, written=dict).compacted()
