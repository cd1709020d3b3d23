"""Texts with marked entities, with a word list, and for few examples with unlabelled texts and folds."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify, omitting
from addnorm.data.io.categories import natural_order
from addnorm.data.io.formats.suggested import checked_rows
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.split import linked_groups, stratified_folds
from addnorm.data.tabular.totals import without_footer
from addnorm.data.text.checksums import text_checksums
from addnorm.data.text.text_tables import read_unlabelled
from addnorm.data.text.word_files import read_words
from addnorm.data.text.word_list import WordList, term_key
from addnorm.methods.entities.examples import Example, as_rows, marked_by_list, sentences, size_of
from addnorm.methods.entities.predictor import stored_words
from addnorm.tasks.problem.columns import named_inputs
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.labelled import LabelledProblem, check_rows, configured, describe_rows, language_of
from addnorm.tasks.problem.source import Source
from addnorm.tasks.problem.splitting import cross_validation_split, grouped, with_saved_groups
from addnorm.tasks.tag import Tag

FEWEST_TO_SCORE = 4
_FOLDS, _MOST_SEARCHED = 5, 100_000
_UNLABELLED_TOKENS = 30_000
_USUAL_SECONDS = 120  # A shorter --time selects the quality `fast`.
_COPIED_SHARE = 0.9
_EFFORTS = {"fast": 0.2, "balanced": 1.0, "best": 3.0}


def _with_words(source: Source, task: Tag) -> tuple[Tag, WordList]:
    """Return the task with the types of the word list too, and that list: `--words`, or else that of `--base`."""
    if path := source.settings.words:
        words = read_words(path, task.types)
    else:
        words = stored_words(source.earlier.saved.inputs if source.earlier else {})
    if words:
        notify(message("words-kept", count=len(words)))
    return replace(task, types=sorted({*task.types, *words.terms}, key=natural_order)), words


def _word_facts(task: Tag, facts: Mapping[str, Any], words: WordList) -> dict[str, Any]:
    target = facts["columns"][task.target] | {"reason": message("column-target", description=task.describe())}
    return {**facts, "words": len(words), "columns": facts["columns"] | {task.target: target}} if words else {**facts}


@dataclass(frozen=True, kw_only=True)
class EntityProblem(LabelledProblem):
    settings_read = (*LabelledProblem.settings_read, "words")

    task: Tag
    words: WordList = field(default_factory=WordList)

    @classmethod
    def of(cls, source: Source, task: Any, reason: str) -> Self:
        problem = super().of(source, task, reason)
        task, words = _with_words(source, problem.task)
        return replace(problem, task=task, words=words, facts=_word_facts(task, problem.facts, words))

    @classmethod
    def restore(cls, source: Source, task: Any, plan: Mapping[str, Any]) -> Self:
        return replace(super().restore(source, task, plan), words=_with_words(source, task)[1])

    def fingerprint(self) -> str:
        return super().fingerprint() + hashlib.sha256(json.dumps(self.words.terms).encode()).hexdigest()

    @cached_property
    def _mark_counts(self) -> Counter[str]:
        return Counter(term_key(span.text) for spans in self.train.truth for span in spans)

    @cached_property
    def _rare(self) -> list[str]:
        """The entities that are marked just once, in a random order. They stand for those that new texts will have."""
        rare = [key for key, count in self._mark_counts.items() if count == 1]
        return [rare[at] for at in np.random.default_rng(self.settings.seed).permutation(len(rare))]

    @cached_property
    def learning_words(self) -> WordList:
        """The word list, less the terms that it may have only because they are marked.

        As many new rows would bring about as many new entities as are marked just once (Good-Turing). The list
        can have no more of those than it has unmarked terms, so it keeps no more of the rare ones either. Otherwise
        a list that was made from the marks would flatter the score, and teach that what it lacks is no entity.
        """
        if not self.words:
            return self.words
        listed = [key for key in self._rare if key in self.words.keys]
        if not (hidden := set(listed[len(self.words.keys - self._mark_counts.keys()) :])):
            return self.words
        each = self.words.terms.items()
        return WordList({kind: [term for term in terms if term_key(term) not in hidden] for kind, terms in each})

    @property
    def validation_words(self) -> WordList:
        """The list with which the score is measured. A validation file shows by itself what the list covers."""
        return self.learning_words if self.is_one_table else self.words

    def note_words(self) -> None:
        if not self.words:
            return
        if not any(any(self.words.matches(text)) for text in self.sample.texts(self.task.text)):
            notify(message("words-never-match", names=listing(next(iter(self.words.terms.values())), 3)))
        share = np.mean([key in self.words.keys for key in self._rare]) if self.is_one_table and self._rare else 0
        if hidden := len(self.words) - len(self.validation_words):
            notify(message("words-hold-the-marks", count=hidden))
        elif share >= _COPIED_SHARE:
            notify(message("words-cover-the-marks", share=share))

    @property
    def examples(self) -> list[Example]:
        """The training rows."""
        texts = self.train.whole.texts(self.task.text)
        return [Example(texts[row], self.train.truth[row]) for row in self.train.rows]

    @property
    def sample(self) -> Table:
        """The texts by which the length of a window is chosen."""
        return self.train.table


def marked_rows(source: Source, task: Tag) -> tuple[Table, Table]:
    """Return the rows that are labelled, and all rows. With a word list, none need be."""
    table, settings = without_footer(source.rows, source.settings), source.settings
    if settings.words and task.marks_nothing(table):
        return table.head(0).with_values(task.target, []), table
    with omitting("rows-unlabelled"):  # Those rows are used here.
        return task.labelled(table, settings), table


def _unlabelled(source: Source, column: str, marked: Table, whole: Table) -> list[str]:
    """Return the distinct sentences of the texts that have no label, in a random order."""
    settings, known = source.settings, set(marked.texts(column))
    tables = [whole, *([read_unlabelled(settings, [column])] if settings.unlabelled else [])]
    texts = (text for table in tables for text in table.texts(column) if text not in known)
    found = list(dict.fromkeys(one.text.strip() for text in texts for one in sentences(Example(text, []))))
    return [text for at in np.random.default_rng(settings.seed).permutation(len(found)) if (text := found[at])]


@dataclass(frozen=True, kw_only=True)
class FewEntitiesProblem(EntityProblem):
    """The labelled rows, if any, and the unlabelled texts. With no --valid file, `valid` is a part of `train`."""

    settings_read = (
        *("target", "task", "ignore", "types", "day_first", "metric", "split", "split_by_group", "folds"),
        *("words", "few_labels", "unlabelled", "unlabelled_rows", "quality"),
    )

    pool: list[str]  # All the unlabelled sentences.

    @classmethod
    def of(cls, source: Source, task: Any, reason: str) -> Self:
        settings = source.settings
        found = replace(task.find(source.rows, settings), detect_layout=settings.detect_layout)
        marked, whole = marked_rows(source, found)
        if len(marked) < FEWEST_TO_SCORE and not settings.words:
            raise DataError(
                message("entities-too-few-rows", source=whole.source, count=len(marked), least=FEWEST_TO_SCORE)
            )
        if settings.folds and len(marked) < FEWEST_TO_SCORE:
            raise DataError(
                message("run-too-few-rows-for-folds", source=whole.source, distinct=len(marked), count=settings.folds)
            )
        if len(marked):
            found.strata(marked)  # Refuses a target that cannot be learnt.
        fitted = found.fitted(marked, np.arange(len(marked)), settings) if len(marked) else found
        fitted, words = _with_words(source, configured(fitted, fitted.encode(marked), source))
        columns, inputs = named_inputs(whole, fitted), {found.text: "text"}
        if len(marked):
            marked = grouped(marked, columns, fitted, settings).table
        split, shown = cross_validation_split(source, fitted, marked, [found.text]), marked or whole
        facts = describe_rows(fitted, reason, columns, split, shown) | check_rows(fitted, shown, inputs)
        facts |= {"leaks": [], "language": language_of(whole, [found.text]), **({"words": len(words)} if words else {})}
        more = {"words": words, "pool": _unlabelled(source, found.text, marked, whole)}
        return cls.of_rows(source, fitted, split.train, split.valid, columns=inputs, facts=facts, **more)._described()

    def _described(self) -> Self:
        """Add the facts about the unlabelled texts and the score. Refuse texts that teach nothing."""
        marked, facts = len(self.train.rows), dict(self.facts)
        if not (marked or any(marked_by_list(text, self.words).spans for text in self.unlabelled)):
            raise DataError(
                message("words-never-occur", where=self.train.whole.in_column(self.task.text), path=self.settings.words)
            )
        if not self.is_scored:
            facts["split"] = {"train": marked, "valid": 0}
        elif (earlier := self.source.earlier) and earlier.warm_start is not WarmStart.ENCODER:
            has_seen = earlier.new_rows(self.valid.table) is not None  # Its layers have trained on these rows.
            facts |= {"on_training_rows": True} if has_seen else {}
        few = {"labelled": marked, "unlabelled": len(self.unlabelled), "unlabelled_total": len(self.pool)}
        return replace(self, facts=facts | {"few_labels": few | {"names": None}})

    @classmethod
    def restore(cls, source: Source, task: Any, plan: Mapping[str, Any]) -> Self:
        (marked, whole), columns = marked_rows(source, task), plan["inputs"]["columns"]
        split = cross_validation_split(source, task, with_saved_groups(marked, plan["split"]), list(columns))
        more = {"words": _with_words(source, task)[1], "pool": _unlabelled(source, task.text, marked, whole)}
        return cls.of_rows(source, task, split.train, split.valid, columns=columns, facts=plan["facts"], **more)

    def fingerprint(self) -> str:
        return super().fingerprint() + hashlib.sha256(json.dumps(self.unlabelled).encode()).hexdigest()

    @property
    def quality(self) -> str:
        return self.settings.quality or ("fast" if (self.settings.time or np.inf) < _USUAL_SECONDS else "balanced")

    @property
    def effort(self) -> float:
        """How much is made and read beside the marked rows, as a multiple of the default."""
        return _EFFORTS[self.quality]

    def repeat_settings(self) -> dict[str, Any]:
        return super().repeat_settings() | ({"quality": self.quality} if self.settings.time else {})

    @cached_property
    def unlabelled(self) -> list[str]:
        """The unlabelled sentences that are read. Without marked rows, those that mention a term come first."""
        pool, most = self.pool, self.effort * _UNLABELLED_TOKENS
        if not len(self.train.rows):
            pool = sorted(pool[:_MOST_SEARCHED], key=lambda text: not any(self.words.matches(text)))
        if (count := self.settings.unlabelled_rows) is None:
            count = 1 + int(np.searchsorted(np.cumsum([size_of(text) for text in pool[: int(most)]]), most))
        return pool[:count]

    @cached_property
    def scoring_folds(self) -> Rows | None:
        """Each labelled row's fold, or None if the distinct rows or groups are too few to score."""
        if len(self.train.rows) < FEWEST_TO_SCORE:
            return None
        groups = text_checksums(self.train.whole, [self.task.text])
        groups = groups if self.groups is None else linked_groups(groups, self.groups)
        return folds if (folds := stratified_folds(self.strata, groups, _FOLDS, self.settings.seed)).any() else None

    @property
    def is_scored(self) -> bool:
        has_rows = self.scoring_folds is not None and len(checked_rows(self.train.whole)) >= FEWEST_TO_SCORE
        return has_rows or not self.is_one_table

    @property
    def calibration_rows(self) -> Rows:
        """The rows of the training table whose out-of-fold candidates calibrate the heads."""
        return self.valid.rows if self.is_one_table and self.is_scored else self.train.rows

    @property
    def examples(self) -> list[Example]:
        if self.scoring_folds is None:
            return super().examples
        return [
            one._replace(fold=fold) for one, fold in zip(super().examples, self.scoring_folds.tolist(), strict=True)
        ]

    @property
    def sample(self) -> Table:
        return as_rows([*self.examples, *(Example(text, []) for text in self.unlabelled)], self.task.text).whole
