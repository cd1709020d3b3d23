"""Choosing the task, the problem and the method for the user's data and settings. Nothing here imports torch."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

from addnorm.core.config import LABEL_READING, LAYOUT, PLAIN_MLP, PREDICTING, READING, Settings
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.methods.base import Method
from addnorm.methods.entities.method import EntityMethod
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.finetune.tagger import TaggerMethod
from addnorm.methods.mixed.method import MixedMethod
from addnorm.methods.mlp.plain import PlainMethod
from addnorm.methods.passages.method import PassageMethod, long_column, may_be_long
from addnorm.methods.probe.method import ProbeMethod
from addnorm.methods.registry import METHODS, cascade_for, method_of, open_earlier
from addnorm.methods.trees.method import BlendMethod
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.choice import choose_task
from addnorm.tasks.problem.base import Problem
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.problem.source import Source

# The settings that every run reads, whatever its method.
_OF_EVERY_RUN = (*READING, *LAYOUT, *LABEL_READING, "device", "checkpoint_every", "lang", "report")
_SWITCHES = ("few_labels", "ngrams", "trees")  # A run that lacks what one of these turns off has done as it was asked.


def make_source(
    data: Data, table: Table | None, valid: Data, settings: Settings, on_cpu: bool | None, **more: Any
) -> Source:
    base_model = open_earlier(settings.base)
    return Source(data=data, table=table, valid=valid, settings=settings, on_cpu=on_cpu, base_model=base_model, **more)


def method_for_columns(problem: LabelledProblem) -> type[Method[Any]]:
    """Return BERT for text, MLPs and trees for other columns, and both for both."""
    if problem.earlier and problem.earlier.warm_start is WarmStart.NETWORK:
        return method_of(problem.earlier.kind)
    if problem.task.names_its_inputs:
        return TaggerMethod
    if problem.text_columns:
        return MixedMethod if problem.table_columns else FineTuneMethod
    return PlainMethod if problem.settings.given_among(PLAIN_MLP) else BlendMethod


def propose_for_columns(problem: LabelledProblem) -> Method[Any]:
    kind, settings = method_for_columns(problem), problem.settings
    method = kind.propose(problem, kind.Options.of(settings))
    has_ngrams = method.suits_cascade and settings.ngrams is not False
    return cascade_for(method).around(method, settings) if has_ngrams else method


def choose_network(source: Source, task: type[LabelledTask], reason: str) -> tuple[LabelledProblem, Method[Any]]:
    """Pose the problem with validation rows, and propose a method that trains by steps, however few the rows are."""
    if task.reads_token_tags:
        entities = EntityMethod.Problem.of(source, task, reason)
        return entities, EntityMethod.propose(entities, EntityMethod.Options.of(source.settings))
    problem = LabelledProblem.of(source, task, reason)
    return problem, propose_for_columns(problem)


def unread_settings(problem: Problem, method: Method[Any], names: Iterable[str]) -> list[str]:
    """Return those of the settings `names` that have no effect on this run."""
    read = {*_OF_EVERY_RUN, *problem.reads(), *method.reads()}
    return [name for name in names if name not in read]


def note_unread(problem: Problem, method: Method[Any]) -> None:
    given = [name for name, value in problem.settings.given().items() if value or name not in _SWITCHES]
    if unread := unread_settings(problem, method, given):
        method.note_unread(unread)


def _has_long_texts(source: Source, task: type[Task], reason: str) -> bool:
    """Return whether a probe's texts call for passages. A probe holds out no rows, which alone could score those."""
    if not may_be_long(source):
        return False
    with collect(muted=True), suppress(DataError):  # The labelled rows may be too few to split.
        return long_column(LabelledProblem.of(source, cast(type[LabelledTask], task), reason)) is not None
    return False


def choose(source: Source) -> tuple[Problem, Method[Any]]:
    """Choose the task, pose the problem and propose a method. `inspect` stops here."""
    settings = source.settings
    if given := settings.given_among(PREDICTING):
        raise ConfigError(message("setting-of-prediction", name=given[0]))
    task, reason = choose_task(source.table, settings)
    # A method that asks for the job is chosen before the split, which its own problem class may make differently.
    kind = next((one for one in map(method_of, reversed(METHODS)) if one.suits(source, task)), None)
    if kind and not (kind is ProbeMethod and _has_long_texts(source, task, reason)):
        problem = kind.Problem.of(source, task, reason)
        method = kind.propose(problem, kind.Options.of(settings))
    else:
        problem, method = choose_network(source, cast(type[LabelledTask], task), reason)
        method = PassageMethod.around(method, column) if (column := long_column(problem)) else method
    note_unread(problem, method)
    return problem, method
