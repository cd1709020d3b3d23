"""From a table's raw numbers and category strings to the arrays that `TabularPreprocessor.encode` gives."""

# B rows, N numeric features, C category columns

import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from addnorm.core.notices import collect
from addnorm.data.io.categories import category_indices, without_skips
from addnorm.data.io.numbers import SKIP_MARKS
from addnorm.data.io.table import Table
from addnorm.data.tabular.dates import PERIODS
from addnorm.data.tabular.features import CategoryColumn, NumericColumn
from addnorm.data.tabular.scaler import CLIP, Scaler
from addnorm.data.tabular.strings import StringColumn
from addnorm.methods.graphs.builder import Graph, Value
from addnorm.methods.neural.tabular import TabularPreprocessor

_FULL_WIDTH = str.maketrans("(),:;!?", "（），：；！？")
_FARTHEST = 1e6  # A scaled number's square stays finite below this, and its asinh is clipped long before.


def _calendar(graph: Graph, days_B1: Value) -> Value:
    angles_B3 = days_B1 * (2 * np.pi) / np.array(PERIODS)
    waves_B6 = graph.Sin(graph.Concat(angles_B3, angles_B3 + np.pi / 2, axis=1))
    return graph.Concat(days_B1, graph.Round(waves_B6 * 1e6) / 1e6, axis=1)


def _scaled(graph: Graph, x_BN: Value, scalers: Sequence[Scaler]) -> Value:
    """Apply the scalers in float64, in which the operator Asinh is not available. Exact values rely on every bit."""
    x_BN = (x_BN - [float(one.centre) for one in scalers]) / [float(one.scale or np.inf) for one in scalers]
    sizes_BN = graph.Min(graph.Abs(x_BN := graph.Where(graph.IsNaN(x_BN), 0.0, x_BN)), _FARTHEST)
    asinh_BN = graph.Log(sizes_BN + graph.Sqrt(sizes_BN * sizes_BN + 1.0))
    return (graph.Min(asinh_BN, CLIP) * graph.Sign(x_BN)).cast(np.float32)


def _numeric_features(graph: Graph, column: NumericColumn, raw_B: Value) -> list[Value]:
    is_missing_B1 = ~(graph.Abs(raw_B1 := raw_B.new_axis()) < np.inf)
    raw_B1 = graph.Where(is_missing_B1, np.nan, raw_B1)
    features = _scaled(graph, _calendar(graph, raw_B1) if column.type == "date" else raw_B1, column.scalers)
    return [features, *[is_missing_B1.cast(np.float32)] * column.marks_gaps]


def _category_codes(graph: Graph, column: CategoryColumn, spelt: Sequence[str], cells_B: Value) -> Value:
    """Return each cell's index in the column's keys, or -1.

    No operator normalises Unicode, so the graph lists the training file's spellings, and other usual ones.
    """
    keys = [*column.keys, *SKIP_MARKS]
    usual = [form for key in keys for form in (key, key.upper(), key.title(), key.translate(_FULL_WIDTH))]
    usual += [f"{key}.0" for key in keys if re.fullmatch(r"-?\d+", key)]
    names = pl.Series(list(dict.fromkeys(["", *spelt, *usual])), dtype=pl.String)
    found, skipped = (
        category_indices(one, column.keys, exact=True) for one in (names, without_skips(names).fill_null(""))
    )
    codes = {name: code for name, code in zip(names, found.zip_with(found >= 0, skipped), strict=True) if code >= 0}
    exact_B = graph.lookup(cells_B, codes, -1)
    lower_B = graph.StringNormalizer(cells_B, case_change_action="LOWER", locale="C")  # Every system has that locale.
    caseless = {key: code for code, key in enumerate(column.keys) if len(key) > 1}  # The grades A and a differ.
    return graph.Where(exact_B >= 0, exact_B, graph.lookup(lower_B, caseless, -1))


def _parts_of_categories(
    graph: Graph, string: StringColumn, first: int, keys: Sequence[str], codes_B: Value
) -> tuple[Value, list[Value]]:
    """Return the n-gram slots and any numbers of categories such as `3室2厅`. An unknown one, of code -1, has none."""
    table = Table("categories", pl.DataFrame({string.name: [*keys, ""]}), np.arange(len(keys) + 1))
    with collect(muted=True):
        slots = graph.constant(string.slots(table, first).astype(np.int32))[codes_B].cast(np.int64)
    return slots, [graph.constant(one[:, None])[codes_B] for one in string.numbers(table)]


def _parts_of_strings(graph: Graph, string: StringColumn, name: str) -> tuple[Value, list[Value]]:
    """Add inputs for the n-gram slots and any numbers of a column of strings, which no operator can split."""
    slots = graph.input(f"{name}.ngrams", np.int64, ["rows", string.length])
    if not string.keys:
        return slots, []
    return slots, [
        _scaled(graph, graph.input(f"{name}.numbers", np.float64, ["rows", len(string.keys)]), string.scalers)
    ]


def table_feeds(
    graph: Graph, inputs: TabularPreprocessor, names: Mapping[str, str], spellings: Mapping[str, Sequence[str]]
) -> tuple[dict[str, Value], list[Value]]:
    """Add an input under `names` for each column. Return the network's feeds, and a mask of each unknown category."""
    features, numbers, bags = inputs.features, [], []
    for numeric in features.numeric:
        numbers += _numeric_features(graph, numeric, graph.input(names[numeric.name], np.float64, ["rows"]))
    slots, unknown, start, categories = [], [], len(features.categories), {}
    for place, column in enumerate(features.categories):
        cells_B = graph.input(names[column.name], str, ["rows"])
        codes_B = _category_codes(graph, column, spellings.get(column.name, ()), cells_B)
        unknown.append((codes_B1 := codes_B.new_axis()) < 0)
        slots.append(graph.Where(unknown[-1], place, codes_B1 + start))
        start, categories[column.name] = start + len(column.keys), (column.keys, codes_B)
    for string, first in zip(features.strings, inputs.ngram_slots, strict=False):
        if string.name in categories:
            bag, inside = _parts_of_categories(graph, string, first, *categories[string.name])
        else:
            bag, inside = _parts_of_strings(graph, string, names[string.name])
        bags.append(bag)
        numbers += inside
    feeds = {name: graph.Concat(*all, axis=1) for name, all in (("numbers", numbers), ("categories", slots)) if all}
    values, start = [], len(inputs.exact or [])
    for place, exact in enumerate(inputs.exact or []):
        known, feature_B1 = (
            graph.constant(np.array(exact.values, np.float32)),
            feeds["numbers"].slice(1, exact.feature, exact.feature + 1),
        )
        codes_B1, is_known_B1 = graph.find(known, len(exact.values), feature_B1)
        values.append(graph.Where(is_known_B1, codes_B1 + start, place))
        start += len(exact.values)
    return feeds | ({"values": graph.Concat(*values, *bags, axis=1)} if values or bags else {}), unknown
