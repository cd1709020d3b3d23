"""Named-entity recognition: finding typed spans of a text, which may nest."""

# T tokens, U units (words, or word pieces), L tags

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from addnorm.core.activations import log_softmax
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.bio import best_valid_path, bio_tags, chunks, parse_tag
from addnorm.data.io.categories import category_indices, natural_order
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.placeholders import missing_labels, without_placeholders
from addnorm.data.tabular.target import find_target, named_column
from addnorm.data.text.entity_cells import read_entities
from addnorm.data.text.entity_records import parse_entities
from addnorm.data.text.nesting import in_text_order, likeliest_that_fit, overlap, overlapping_pairs, without_overlaps
from addnorm.data.text.spans import Span, first_named, listed_spans, longest_first
from addnorm.data.text.windows import Document
from addnorm.tasks.answer import has_answer_columns
from addnorm.tasks.base.labelled import Schema
from addnorm.tasks.base.span import SpanTask, by_row, keeps_words_whole
from addnorm.tasks.base.task import Head, ScoredPrediction
from addnorm.tasks.metrics import Counts, Metrics, f1_row_errors, per_kind_metrics, set_metrics

if TYPE_CHECKING:
    from torch import Tensor

_TEXT_NAMES, _TARGET_NAMES = (
    ("text", "data", "文本", "text_a"),
    ("label", "labels", "entities", "spans", "ents", "实体", "标签"),
)
_MOST_TYPES, _SAMPLE_ROWS = 500, 1000
_IGNORE_INDEX = -1
LEAST_CONFIDENCE = 0.05  # A less likely span is not even a candidate.
_ENTITY = pl.Struct(
    {"text": pl.String, "type": pl.String, "start": pl.Int64, "end": pl.Int64, "confidence": pl.Float64}
)


def _text_column(table: Table, target: str, settings: Settings) -> str | None:
    """Return the column that the offsets count in: one with a usual name, or else the longest that holds no lists."""
    sample = table.head(_SAMPLE_ROWS)
    names = longest_first(sample, target, settings)
    texts = [name for name in names if not all(isinstance(x, list | dict | None) for x in sample.values(name))]
    return first_named(texts, _TEXT_NAMES) or next(iter(texts), None)


def _holds_entities(table: Table, name: str, settings: Settings) -> bool:
    cells = table.strings(name)
    if not cells.str.contains(r"^[\[{(]").any():
        return False
    is_filled = (cells.fill_null("[]") != "[]").to_numpy() & ~missing_labels(table, name, None)
    some = table.take(np.flatnonzero(is_filled)[:_SAMPLE_ROWS])
    texts = some.texts(text) if (text := _text_column(some, name, settings)) else [""] * len(some)
    found = list(map(parse_entities, some.values(name), texts))
    return any(found) and found.count(None) <= len(found) / 2


def _refuse_token_tags(table: Table, name: str, settings: Settings) -> None:
    """Refuse per-token BIO tags, which would be learnt as classes."""
    cells = table.head(_SAMPLE_ROWS).values(name)
    tags = [parse_tag(str(tag)) for cell in cells if cell for tag in (cell if isinstance(cell, list) else [cell])]
    if all(tags) and {tag[0] for tag in tags if tag and tag[1] != "ENTITY"} >= {"O", "B"}:
        found = message("tags-in-table", where=table.in_column(name))
        if any(isinstance(cell, list) for cell in cells):
            raise DataError(found)
        if settings.detect_layout and not settings.task:
            raise DataError(message("tags-or-classes", finding=found))


def _is_conll(table: Table) -> bool:
    return table.read_as.get("format") == "CoNLL"


def _is_unmarked(table: Table, name: str) -> bool:
    return bool(((table.strings(name).fill_null("[]") == "[]").to_numpy() | missing_labels(table, name, None)).all())


def _target(table: Table, settings: Settings) -> str | None:
    """Return `--target`, or a column of entities with a usual name, or else the only one if no other is the target."""
    if settings.target:
        return named_column(table, settings.target)
    if settings.words and table.default_target and _is_unmarked(table, table.default_target):
        return table.default_target
    usual = filter(None, [table.default_target, *(first_named(table.columns, [name]) for name in _TARGET_NAMES)])
    if found := next((name for name in usual if _is_conll(table) or _holds_entities(table, name, settings)), None):
        return found
    with collect(muted=True):
        others = [] if find_target(table, None) or table.metadata_columns else table.columns
    sample = table.head(_SAMPLE_ROWS)
    names = [name for name in others if _holds_entities(sample, name, settings)]
    return names[0] if len(names) == 1 else None


def with_entity_column(table: Table, settings: Settings) -> Table:
    """Return texts that are to be learnt from a word list, with an empty column of entities if they have none."""
    if target := _target(table, settings):
        return replace(table, default_target=target)
    if settings.target:
        return table.with_column(settings.target, pl.Series([""] * len(table)))
    if unmarked := [name for name in table.columns if first_named([name], _TARGET_NAMES) and _is_unmarked(table, name)]:
        return replace(table, default_target=unmarked[0])
    name = "marked_entities" if table.has("entities") else "entities"
    return replace(table.with_column(name, pl.Series([""] * len(table))), default_target=name)


@dataclass(frozen=True, kw_only=True)
class Tag(SpanTask):
    """Named-entity recognition. A predicted entity is correct only if its start, end and type all match."""

    name = "tag"
    target_type = "entities"
    none_of = "entities"
    needs_case = True
    reads_token_tags = True
    other_metrics = ("macro_f1", "precision", "recall")
    settings = ("span_ends", "tag_names")

    text: str = "text"
    types: list[str] = field(default_factory=list)
    ends: str | None = None  # The `span_ends` setting of training, which is the default for later files.
    tag_names: list[str] = field(default_factory=list)  # Likewise, the `tag_names` setting.
    their_tags: list[str] | None = None  # An imported Hugging Face model's tags, decoded by plain argmax.
    overlaps: list[list[str]] | None = field(default_factory=list)  # Each `overlap` that training had. None: any.
    threshold: float = 0.0  # The least confidence of a predicted entity.

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> Message | None:
        if _is_conll(table):
            return message("reason-conll")
        target = _target(table, settings)
        if named := target or first_named(table.columns, _TARGET_NAMES):
            _refuse_token_tags(table, named, settings)
        if not (target and _holds_entities(table, target, settings)) or has_answer_columns(table, target):
            return None
        return message("reason-spans")

    @classmethod
    def find(cls, table: Table, settings: Settings) -> Self:
        target = table.find(settings.target, "to use as the target") if settings.target else _target(table, settings)
        if not (target and (text := _text_column(table, target, settings))):
            raise DataError(message("entities-no-columns", source=table.source, columns=listing(table.columns, 20)))
        task = cls(target=target, text=text, ends=settings.span_ends, tag_names=list(settings.tag_names))
        return task.remembering(table, settings)

    @property
    def reading(self) -> dict[str, Any]:
        return {**super().reading, "tag_names": self.tag_names}

    @property
    def schema(self) -> Schema:
        return Schema([self.target], {self.text: "text"}, {self.text: _TEXT_NAMES, self.target: _TARGET_NAMES})

    def labelled(self, table: Table, settings: Settings) -> Table:
        table = without_placeholders(table, self.target, missing := self.placeholders(table, self.target, settings))
        rows = read_entities(table, self.text, self.target, settings.span_ends or self.ends, settings.check_cells)
        has_spans, is_blank = np.array(list(map(bool, rows))), table.strings(self.target).is_null().to_numpy()
        blank, empty = is_blank & ~missing, ~has_spans & ~is_blank
        unlabelled = self.unlabelled_rows(table, settings, blank, empty, has_spans, np.ones(len(table), bool))
        return self.with_spans(table, rows, unlabelled | missing)

    def marks_nothing(self, table: Table) -> bool:
        return _is_unmarked(table, self.target)

    def strata(self, table: Table) -> Rows:
        """Return each row's rarest entity type, as its stratum."""
        truth = super().encode(table)
        counts = Counter(span.kind for spans in truth for span in spans)
        if not 0 < len(counts) <= _MOST_TYPES:
            raise DataError(
                message(
                    "entities-type-count", source=table.source, column=self.target, count=len(counts), limit=_MOST_TYPES
                )
            )
        ranks = {kind: rank for rank, (kind, _) in enumerate(counts.most_common(), 1)}
        return np.array([max((ranks[span.kind] for span in spans), default=0) for spans in truth])

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        truth = super().encode(table)
        types = sorted({span.kind for spans in truth for span in spans}, key=natural_order)
        overlaps = sorted({overlap(*pair) for spans in truth for pair in overlapping_pairs(spans)})
        fitted = replace(self, types=types, overlaps=list(map(list, overlaps)))
        return replace(fitted, whole_words=keeps_words_whole(table.texts(self.text), truth)).with_empty_rows_of(truth)

    @property
    def tags(self) -> list[str]:
        return self.their_tags or bio_tags(self.types)

    @property
    def head(self) -> Head:
        return Head(len(self.tags))

    @property
    def output_names(self) -> list[str]:
        return self.tags

    @property
    def kinds(self) -> list[str]:
        return self.types

    @property
    def label_names(self) -> list[str]:
        return self.types

    def describe(self) -> Message:
        return message("predicts-entities", count=len(self.types), types=listing(self.types))

    def encode(self, table: Table) -> Array:
        """Return each row's entities, with their types normalised to the model's spelling."""
        truth = super().encode(table)
        found = sorted({span.kind for spans in truth for span in spans})
        places = dict(zip(found, category_indices(pl.Series(found, dtype=pl.String), self.types), strict=True))
        if unknown := [kind for kind in found if places[kind] < 0]:
            notify(message("entities-unseen", source=table.source, types=listing(unknown, 5)))
        spelling = {kind: self.types[place] if place >= 0 else kind for kind, place in places.items()}
        return by_row([span._replace(kind=spelling[span.kind]) for span in spans] for spans in truth)

    def initial_bias(self, truth: Array) -> Floats:
        return np.log([10 * self.head.outputs, *[1] * (self.head.outputs - 1)])  # Most of a text is outside any entity.

    def _units(self, document: Document) -> tuple[Rows, Rows, Rows]:
        """Return each unit's first token, which carries its tag, and its start and exclusive end in characters."""
        tokens = len(document.offsets)
        firsts_U = np.flatnonzero(document.boundaries(self.whole_words))
        lasts_U = np.append(firsts_U, tokens)[1:] - 1
        return firsts_U, document.offsets[firsts_U, 0].astype(int), document.offsets[lasts_U, 1].astype(int)

    def window_targets(self, document: Document, spans: list[Span]) -> tuple[list[Array], int]:
        (firsts_U, starts_U, ends_U), inexact = self._units(document), 0
        tags_T, taken = np.full(len(document.offsets), _IGNORE_INDEX, np.int16), 0
        tags_T[firsts_U] = 0
        for span in without_overlaps([span for span in spans if span.kind in self.types]):
            first = max(taken, int(np.searchsorted(ends_U, span.start, side="right")))
            end = int(np.searchsorted(starts_U, span.end))
            inexact += bool(first >= end or (starts_U[first], ends_U[end - 1]) != (span.start, span.end))
            if first < end:
                tags_T[firsts_U[first:end]], taken = 2 * self.types.index(span.kind) + 2, end
                tags_T[firsts_U[first]] -= 1
        padding = (document.lead, 1)
        return [
            np.pad(tags_T[first:end], padding, constant_values=_IGNORE_INDEX) for first, end in document.windows
        ], inexact

    def loss_count(self, targets: Sequence[Array]) -> int:
        return sum(int((tags != _IGNORE_INDEX).sum()) for tags in targets)

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Array]) -> Tensor:
        import torch
        import torch.nn.functional as F

        tags_T = torch.as_tensor(np.concatenate(targets), dtype=torch.int64, device=outputs[0].device)
        return F.cross_entropy(torch.cat(list(outputs)), tags_T, ignore_index=_IGNORE_INDEX, reduction="sum")

    def spans_in(self, document: Document, outputs: Sequence[Floats]) -> list[Span]:
        """Decode the entities. Where windows overlap, a token is scored by the window that gives it more context."""
        firsts_U, starts_U, ends_U = self._units(document)
        if not len(firsts_U):
            return []
        middles = [(end + first) // 2 for (_, end), (first, _) in pairwise(document.windows)]
        parts = zip(outputs, document.windows, pairwise([0, *middles, len(document.offsets)]), strict=True)
        logits_TL = np.concatenate(
            [window[document.lead :][start - first : end - first] for window, (first, _), (start, end) in parts]
        )
        scores_UL = log_softmax(logits_TL[firsts_U], axis=1)
        path_U = scores_UL.argmax(axis=1) if self.their_tags else best_valid_path(scores_UL)
        probs_U, tags = np.exp(scores_UL[np.arange(len(path_U)), path_U]), [read_tag(tag) for tag in self.tags]
        return [
            Span(start, end, document.text[start:end], kind, float(probs_U[first:after].mean()))
            for first, after, kind in chunks([tags[place] for place in path_U])
            for start, end in [(int(starts_U[first]), int(ends_U[after - 1]))]
        ]

    def doubting(self) -> Self:
        """Return the task whose predictions are all candidate entities, however doubtful. They may overlap."""
        return replace(self, overlaps=None, threshold=0.0)

    def decided(self, candidates: list[Span]) -> list[Span]:
        """Return those of a text's candidates that the model predicts, in the order of the text."""
        likely = [span for span in candidates if span.confidence >= self.threshold]
        return in_text_order(likely if self.overlaps is None else likeliest_that_fit(likely, self.overlaps))

    def decode(self, predictions: Array) -> list[pl.Series]:
        rows = [
            [
                {"text": s.text, "type": s.kind, "start": s.start, "end": s.end, "confidence": s.confidence}
                for s in spans
            ]
            for spans in predictions
        ]
        return [pl.Series("prediction", rows, pl.List(_ENTITY))]

    def _counts(self, predictions: Array, truth: Array) -> dict[str, Counts]:
        counts: dict[str, Counts] = defaultdict(lambda: np.zeros(3, np.int64))
        for row in zip(predictions, truth, strict=True):
            found, true = ({(span.kind, span.start, span.end) for span in spans} for spans in row)
            for place, entities in enumerate([found & true, found, true]):
                for kind, _, _ in entities:
                    counts[kind][place] += 1
        return {kind: counts[kind] for kind in sorted({*self.types, *counts}, key=natural_order)}

    def score(self, predictions: Array, truth: Array) -> Metrics:
        return set_metrics(np.array(list(self._counts(predictions, truth).values())))

    def row_errors(self, predictions: Array, truth: Array) -> Floats:
        rows = (self._counts(predictions[row : row + 1], truth[row : row + 1]) for row in range(len(truth)))
        return f1_row_errors(np.array([sum(counts.values()) for counts in rows]))

    def scored_predictions(self, predictions: Array, truth: Array) -> list[ScoredPrediction]:
        """Pair each predicted entity with the true ones that it overlaps, and add the true ones that none overlaps."""
        scored = []
        for row, (found, true) in enumerate(zip(predictions, truth, strict=True)):
            missed = set(true) - {span._replace(confidence=1.0) for span in found}
            unfound = sorted(missed)  # An entity that is found is no partner of those around it or inside it.
            for span in found:
                is_right = span._replace(confidence=1.0) in true
                near = [span] if is_right else [one for one in unfound if one.start < span.end and span.start < one.end]
                given, predicted = listed_spans(near, ", "), listed_spans([span])
                scored.append(ScoredPrediction(row, given, predicted, span.confidence, is_right, span.start))
                missed -= set(near)
            scored += [
                ScoredPrediction(row, listed_spans([span]), "", None, False, span.start) for span in sorted(missed)
            ]
        return scored

    def details(self, predictions: Array, truth: Array) -> dict[str, Any]:
        counts = self._counts(predictions, truth)
        if any(truth) and not any(predictions):
            notify(message("entities-none-found"))
        return {"types": dict(zip(counts, per_kind_metrics(np.array(list(counts.values())), "entities"), strict=True))}


def read_tag(tag: str) -> tuple[str, str]:
    """Split a tag into its prefix and type. A bare type, as some Hugging Face models use, is read as an I- tag."""
    return parse_tag(tag) or ("I", tag)
