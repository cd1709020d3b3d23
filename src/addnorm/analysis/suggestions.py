"""Choosing the rows that are most worth labelling next: uncertain ones that are unlike each other."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.formats.suggested import ADDED, added_names
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.text.checksums import distinct_rows
from addnorm.data.text.ngram_features import NgramFeatures, table_features, text_columns
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.classes import ClassTask

MAX_TOP = 2000
_SHORTLIST = 10  # Clustering picks from this many of the most uncertain rows for each row wanted.
_FEWEST_TEXTS, _TEXTS_PER_PICK = 1000, 20  # A text model scores a sample, as BERT is slow.


def diverse_rows(vectors: Any, weights: Floats, count: int) -> Rows:
    """Return the row nearest to each centre of a weighted k-means clustering (Zhdanov 2019), the heaviest first."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Rows can have equal vectors.
        distances = KMeans(count, n_init=1, random_state=0).fit_transform(vectors, sample_weight=weights + 1e-9)
    chosen: list[int] = []
    for column in distances.T:
        column[chosen] = np.inf
        chosen.append(int(column.argmin()))
    return np.array(sorted(chosen, key=lambda row: -weights[row]))


def _plain_vectors(table: Table, columns: dict[str, str]) -> Any:
    with collect(muted=True):
        if texts := text_columns(columns):
            return NgramFeatures.fit(table, texts, as_pair=False, most=20_000).encode(table)
        return table_features(table, columns)


def suggest_rows(
    predictor: LabelledPredictor, task: ClassTask, table: Table, top: int, record: TrainingRecord
) -> Results:
    """Return up to `top` rows with no label, with the model's guess and an empty target."""
    columns, targets = predictor.columns, task.schema.targets
    table.require(columns)
    checksums, present = record.checksums(table, columns), [match_name(name, table.columns) for name in targets]
    done = [checksums[table.strings(name).is_not_null().to_numpy()] for name in present if name]
    pool = distinct_rows(checksums, np.concatenate([record.seen.exact_checksums, *done]))
    if not len(pool):
        raise DataError(message("suggest-nothing-left", source=table.source, target=task.target))
    if text_columns(columns) and len(pool) > (most := max(_FEWEST_TEXTS, _TEXTS_PER_PICK * top)):
        notify(message("suggest-sampled", count=most, total=len(pool)))
        pool = pool[:most]
    if len(pool) < top:
        notify(message("suggest-few-rows", count=len(pool)))
    found = predictor.outputs_with_vectors(pooled := table.take(pool))
    predictions, vectors = (task.activate(found[0]), found[1]) if found else (predictor.predictions(pooled), None)
    margins = task.margins(predictions)
    short = np.argsort(margins, kind="stable")[: _SHORTLIST * top]
    vectors = _plain_vectors(table.take(pool[short]), columns) if vectors is None else vectors[short]
    chosen = short[diverse_rows(vectors, 1 - margins[short], min(top, len(pool)))]
    earlier = [name for name in table.metadata_columns if name in ADDED]
    shown = table.take(pool[chosen]).without([*filter(None, present), *earlier])
    empty = [pl.Series(name, [None] * len(chosen), pl.String) for name in targets]
    row, guess = added_names([*shown.columns, *targets])
    return Results(
        shown, [task.decode(predictions[chosen])[0].alias(guess), *empty], [pl.Series(row, pool[chosen] + 1)]
    )
