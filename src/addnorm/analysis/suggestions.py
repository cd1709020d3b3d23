"""Choosing the rows that are most worth labelling next: uncertain ones that are unlike each other."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.entity_columns import added_entity_columns, entity_columns
from addnorm.data.io.formats.suggested import ADDED, added_names
from addnorm.data.io.premarked import premarked_file
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.text.checksums import distinct_rows
from addnorm.data.text.entity_records import parse_entities
from addnorm.data.text.ngram_features import NgramFeatures, table_features, text_columns
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.empty_labels import Mask
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.span import by_row
from addnorm.tasks.tag import Tag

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


class _Guesses(NamedTuple):
    predictions: Array
    margins: Floats  # How sure the model is of each row, from 0 to 1.
    vectors: Floats | None = None


def _class_guesses(predictor: LabelledPredictor, table: Table) -> _Guesses:
    task, found = cast(ClassTask, predictor.task), predictor.outputs_with_vectors(table)
    predictions, vectors = (task.activate(found[0]), found[1]) if found else (predictor.predictions(table), None)
    return _Guesses(predictions, task.margins(predictions), vectors)


def _entity_guesses(predictor: LabelledPredictor, table: Table) -> _Guesses:
    """A row's margin is the probability that every one of its candidates is rightly kept or dropped."""
    task = cast(Tag, predictor.task)
    candidates = predictor.with_task(task.doubting()).predictions(table)
    margins = [math.prod(max(span.confidence, 1 - span.confidence) for span in spans) for spans in candidates]
    return _Guesses(by_row(map(task.decided, candidates)), np.array(margins, float))


def _class_labels(task: LabelledTask, table: Table) -> dict[str, Mask]:
    """Return the table's target columns, each with a mask of the rows that are labelled."""
    present = (match_name(name, table.columns) for name in task.schema.targets)
    return {name: table.strings(name).is_not_null().to_numpy() for name in present if name}


def _entity_labels(task: LabelledTask, table: Table) -> dict[str, Mask]:
    """Like `_class_labels`, for entities under any usual name. `[]` is no label, as doccano gives it to new texts."""
    found, texts = {}, table.texts(cast(Tag, task).text)
    for wanted in (task.target, *task.schema.aliases[task.target]):
        if name := match_name(wanted, table.columns):
            rows = list(map(parse_entities, table.values(name), texts))
            if wanted == task.target or any(entities is not None for entities in rows):
                found[name] = np.array(list(map(bool, rows)))
    return found


def _with_marks(results: Results, task: Tag) -> Results:
    """Return suggested rows with the forms in which spreadsheets and annotation tools show their entities."""
    table, predicted = results.table, results.added[0]
    texts = table.texts(task.text)
    copies = [name for name in table.columns if table.texts(name) == texts]
    others = replace(results, table=table.without([*copies, *table.metadata_columns]))
    for_tools = {suffix: partial(premarked_file, suffix, others, texts, predicted) for suffix in (".jsonl", ".json")}
    return replace(results, readable=partial(entity_columns, predicted, task.types), for_tools=for_tools)


def suggest_rows(predictor: LabelledPredictor, table: Table, top: int, record: TrainingRecord) -> Results:
    """Return up to `top` rows with no label, with the model's guess and an empty target."""
    task, columns, targets = predictor.task, predictor.columns, predictor.task.schema.targets
    table, are_entities = task.schema.select(table, list(columns)), task.target_type == "entities"
    labels_in, guess_rows = (_entity_labels, _entity_guesses) if are_entities else (_class_labels, _class_guesses)
    checksums, labels = record.checksums(table, columns), labels_in(task, table)
    done = [checksums[is_labelled] for is_labelled in labels.values()]
    pool = distinct_rows(checksums, np.concatenate([record.seen.exact_checksums, *done]))
    if not len(pool):
        raise DataError(message("suggest-nothing-left", source=table.source, target=task.target))
    if text_columns(columns) and len(pool) > (most := max(_FEWEST_TEXTS, _TEXTS_PER_PICK * top)):
        notify(message("suggest-sampled", count=most, total=len(pool)))
        pool = pool[:most]
    if len(pool) < top:
        notify(message("suggest-few-rows", count=len(pool)))
    predictions, margins, vectors = guess_rows(predictor, table.take(pool))
    short = np.argsort(margins, kind="stable")[: _SHORTLIST * top]
    vectors = _plain_vectors(table.take(pool[short]), columns) if vectors is None else vectors[short]
    chosen = short[diverse_rows(vectors, 1 - margins[short], min(top, len(pool)))]
    earlier = [name for name in table.metadata_columns if name in (*ADDED, *added_entity_columns(table.columns))]
    shown = table.take(pool[chosen]).without([*labels, *earlier])
    empty = [pl.Series(name, [None] * len(chosen), pl.String) for name in targets]
    row, guess = added_names([*shown.columns, *targets])
    added = [task.decode(predictions[chosen])[0].alias(guess), *empty]
    results = Results(shown, added, [pl.Series(row, pool[chosen] + 1)])
    return _with_marks(results, cast(Tag, task)) if are_entities else results
