"""The method for long documents: it chooses their passages, and hands those to any method for text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.text.ngram_features import text_lengths
from addnorm.data.text.passages import Ranges, Selector
from addnorm.data.text.units import Units
from addnorm.methods.base import Baseline, Fitted, Method
from addnorm.methods.blending import Targets
from addnorm.methods.cascade.method import valid_targets
from addnorm.methods.linear.ngrams import fit_ngram_model
from addnorm.methods.passages.fitting import Choice, Search
from addnorm.methods.passages.predictor import PASSAGES, PassagePredictor
from addnorm.methods.predictor import Predictor
from addnorm.methods.runtime import Runtime
from addnorm.store.saved import Saved
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.problem.source import Source

if TYPE_CHECKING:
    from addnorm.train.run import Run

_USUAL_MAX_LENGTH, _UNITS_PER_TOKEN = 512, 0.75  # The latter is for scripts with spaces.
_LONG_SHARE, _FEWEST_ROWS, _CHECKED_ROWS = 0.1, 40, 200
_FOLDS, _SEARCHED_CHARACTERS, _COMPARED_CHARACTERS = 3, 8_000_000, 1_500_000


def _longest_whole(problem: LabelledProblem) -> int:
    """Return about the most words or characters that BERT reads at once."""
    tokens = (problem.settings.max_length or _USUAL_MAX_LENGTH) - 2
    return tokens if problem.language == "Chinese" else int(_UNITS_PER_TOKEN * tokens)


def may_be_long(source: Source) -> bool:
    """Return whether the settings leave room for passages, and some cell is long enough. This is quick."""
    settings, earlier = source.settings, source.earlier
    if settings.truncate or settings.few_labels or settings.classes or settings.unlabelled:
        return False
    least = _UNITS_PER_TOKEN * ((settings.max_length or _USUAL_MAX_LENGTH) - 2)
    cells = (source.rows.raw(name) for name in source.rows.columns)
    has_long = any(one.dtype == pl.String and (one.str.len_chars() > least).any() for one in cells)
    return has_long or bool(earlier and PASSAGES in earlier.saved.inputs)


def _earlier_selector(problem: LabelledProblem) -> Selector | None:
    """Return the selector of the model `--base`, if that model goes on training on the same column."""
    selector = problem.earlier and entry(problem.earlier.saved.inputs, PASSAGES, Selector, None)
    return selector if selector and selector.column in problem.text_columns else None


def long_column(problem: LabelledProblem) -> str | None:
    """Return the text column of which BERT would often miss a part, if passages may be chosen from it."""
    if problem.task.names_its_inputs or not (problem.text_columns and may_be_long(problem.source)):
        return None
    if selector := _earlier_selector(problem):
        return selector.column
    rows, longest = problem.train.rows, _longest_whole(problem)
    if len(rows) < _FEWEST_ROWS:
        return None
    sample = problem.train.whole.take(rows[:: 1 + len(rows) // _CHECKED_ROWS])
    lengths = {
        name: np.bincount(Units.of([text[: 20 * longest] for text in sample.texts(name)]).rows, minlength=len(sample))
        for name in problem.text_columns
    }
    long = [name for name in lengths if (lengths[name] > longest).mean() >= _LONG_SHARE]
    return max(long, key=lambda name: lengths[name].sum(), default=None)


def _first_rows(problem: LabelledProblem, column: str, rows: Rows, characters: int) -> Rows:
    """Return as many of these rows as have about so many characters, but not too few to learn from."""
    lengths = 1 + text_lengths(problem.train.whole, [column])
    return rows[: max(_FEWEST_ROWS, len(split_by_tokens(rows, lengths, characters)[0]))]


def _search(problem: LabelledProblem, column: str) -> tuple[Selector, Array] | None:
    """Return the best selector, and the row, start and end of the passages that were chosen out of fold.

    An n-gram model judges each selector. Return None if it does better on the whole texts, as for a text's topic.
    """
    task, seed = problem.row_task, problem.settings.seed
    rows = _first_rows(
        problem, column, np.random.default_rng(seed).permutation(problem.train.rows), _SEARCHED_CHARACTERS
    )
    table, truth, folds = problem.train.whole.take(rows), problem.train.truth[rows], problem.folds(rows, _FOLDS, seed)
    if not folds.any():
        return None
    search = Search(
        column, _longest_whole(problem), table.texts(column), task.as_numbers(truth), folds, owners_of(table)
    )
    valid = problem.valid.table.head(_CHECKED_ROWS)

    def passages_of(choice: Choice) -> list[Ranges]:
        return list(map(search.units.characters, choice.windows))

    def losses(choice: Choice | None, count: int = len(rows)) -> tuple[float, Floats]:
        """Return the mean loss out of fold, and the loss of each validation row."""
        read = choice.selector.shortened(table, passages_of(choice)) if choice else table
        targets = Targets(task, truth[:count], problem.train_weights(rows[:count]))
        ngrams, outputs = fit_ngram_model(read.head(count), [column], targets, folds[:count])
        valid_outputs = ngrams.outputs(choice.selector.shortened(valid) if choice else valid)
        return float(targets.losses(outputs).mean()), valid_targets(problem, len(valid)).losses(valid_outputs)

    loss, best = min(((losses(one)[0], one) for one in search.choices()), key=itemgetter(0))
    if losses(wider := search.with_more_windows(best))[0] < loss:
        best = wider
    compared = len(_first_rows(problem, column, rows, _COMPARED_CHARACTERS))
    (whole, valid_whole), (own, valid_own) = (losses(one, compared) for one in (None, best))
    # Passages look better out of fold than they are, as each row's label has helped to choose those of other rows.
    if whole < own or (valid_own - valid_whole).mean() > np.std(valid_own - valid_whole) / len(valid_own) ** 0.5:
        return None
    ranges = [(row, *one) for row, own in zip(rows.tolist(), passages_of(best), strict=True) for one in own]
    return best.selector, np.array(ranges, np.int64)


def _selector_for(problem: LabelledProblem, column: str) -> tuple[Selector, Array] | None:
    """Keep the selector of the model `--base`, unless there are new classes and enough rows to find a better one."""
    if not (selector := _earlier_selector(problem)):
        return _search(problem, column)
    assert problem.earlier
    has_new_classes = problem.task.output_names != problem.earlier.task.output_names
    found = _search(problem, column) if has_new_classes and len(problem.train.rows) >= _FEWEST_ROWS else None
    return found or (selector, np.empty((0, 3), np.int64))


def _on_passages(problem: LabelledProblem, selector: Selector, held_out: Array) -> LabelledProblem:
    """A selector finds its own training rows' passages too well, so those rows get the ones chosen out of fold."""
    table, known = problem.train.whole, dict[int, Ranges]()
    for row, start, end in held_out.tolist():
        known.setdefault(row, []).append((start, end))
    others = iter(
        selector.passages([text for row, text in enumerate(table.texts(selector.column)) if row not in known])
    )
    own = selector.shortened(table, [known.get(row) or next(others) for row in range(len(table))])
    valid = own if problem.is_one_table else selector.shortened(problem.valid.whole)
    return replace(problem, train=replace(problem.train, whole=own), valid=replace(problem.valid, whole=valid))


@dataclass(frozen=True, kw_only=True)
class PassageMethod(Method[LabelledProblem]):
    """Every step is that of `inner`, on a problem whose long texts are replaced by their passages."""

    kind = PASSAGES
    Problem = LabelledProblem
    precision = "auto"

    inner: Method[Any]
    column: str
    found: tuple[Selector, Array] | None = None  # The result of `_selector_for`, which `set_up` runs.

    @classmethod
    def around(cls, inner: Method[Any], column: str) -> Self:
        return cls(options=inner.options, inner=inner, column=column)

    def _read(self, problem: LabelledProblem) -> LabelledProblem:
        assert self.found
        return problem.once(_on_passages, problem, *self.found)

    def reads(self) -> set[str]:
        return self.inner.reads()

    def note_unread(self, names: Sequence[str]) -> None:
        self.inner.note_unread(names)

    def facts(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.facts(problem)

    def preview(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.preview(problem) | {PASSAGES: message("plan-passages-tried", column=self.column)}

    def set_up(self, problem: LabelledProblem) -> Any:
        if (found := self.found or _selector_for(problem, self.column)) is None:
            notify(message("passages-not-used", column=self.column))
            return self.inner.set_up(problem)
        method = replace(self, found=found)
        return replace(method, inner=self.inner.set_up(method._read(problem)))

    def baselines(self, problem: LabelledProblem) -> list[Baseline]:
        return self.inner.baselines(self._read(problem))

    def prepare(self, problem: LabelledProblem, run: Run) -> Self:
        return replace(self, inner=self.inner.prepare(self._read(problem), run))

    def advance(self, problem: LabelledProblem, run: Run) -> Self:
        inner = self.inner.advance(self._read(problem), run)
        return self if inner is self.inner else replace(self, inner=inner)

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        read = self._read(problem)
        whole, kept = (round(text_lengths(one.train.table, [self.column]).mean()) for one in (problem, read))
        described = message("plan-passages", column=self.column, kept=kept, whole=whole)
        return self.inner.plan_facts(read, run) | {PASSAGES: described}

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        assert self.found
        fitted = self.inner.fit(self._read(problem), run)
        predictor = PassagePredictor.around(fitted.predictor, self.found[0])
        method = fitted.method and replace(self, inner=fitted.method)
        return replace(fitted, predictor=predictor, method=method, easy=None)  # Training rows helped choose passages.

    def score(self, problem: LabelledProblem, fitted: Fitted) -> Fitted:
        return self.inner.score(self._read(problem), fitted)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> Predictor:
        raise NotImplementedError  # A model is stored under the kind of the inner method.

    def decided(self) -> dict[str, Any]:
        return self.inner.decided()

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.repeat_settings(self._read(problem))

    def fingerprint(self) -> Any:
        return self.inner.fingerprint()

    def to_plan(self) -> dict[str, Any]:
        assert self.found
        plan, (selector, held_out) = self.inner.to_plan(), self.found
        inputs, training = plan["inputs"] | {PASSAGES: asdict(selector)}, plan["training"] | {PASSAGES: held_out}
        return plan | {"inputs": inputs, "training": training}

    @classmethod
    def planned(cls, inner: Method[Any], plan: Mapping[str, Any]) -> Self:
        selector = entry(plan["inputs"], PASSAGES, Selector)
        return replace(cls.around(inner, selector.column), found=(selector, entry(plan["training"], PASSAGES)))
