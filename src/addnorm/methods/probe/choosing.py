"""Deciding whether a table's labels are few enough for a linear probe, in place of fine-tuning."""

from addnorm.core.config import FEW_LABELS, FINE_TUNING, PLAIN_MLP
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.schema import used_columns
from addnorm.methods.probe.problem import find_rows, found_task, with_classes
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.problem.columns import choose_columns
from addnorm.tasks.problem.source import Source

# A probe is used up to this many labelled rows for each class, or far fewer if other columns would be left out.
_MOST_PER_CLASS, _MOST_BESIDE_COLUMNS, _MOST_ROWS = 100, 20, 3000
_ROWS_TO_FINE_TUNE = 1000  # With fewer rows, fine-tuning trails a probe on sentiment and topics, even for two classes.
_WITH_VALIDATION = (  # Each of these settings asks for a method that holds out validation rows.
    *(*FINE_TUNING, "quality", "bert_rows", "valid_rows", "valid_share"),
    *("split_by_time", "class_weight", "weight", "folds", *PLAIN_MLP),
)


def has_few_labels(source: Source, task: type[Task]) -> bool:
    """Return whether the settings ask for a probe, or leave the choice open and the labels are few."""
    settings = source.settings
    if not issubclass(task, ClassTask):
        if settings.few_labels or settings.classes:
            raise ConfigError(message("setting-few-labels-for-task", task=task.name))
        return False
    has_head = source.earlier is not None and source.earlier.kind != ProbeSpec.kind  # A probe would throw it away.
    is_open = not (settings.given_among(_WITH_VALIDATION) or has_head)
    if settings.few_labels is not None or not (is_open or settings.classes):
        return bool(settings.few_labels)
    with collect(muted=True):
        found = found_task(source, task)
        if min(source.rows.strings(name).count() for name in found.schema.targets) > _MOST_ROWS:
            return False
        rows = find_rows(source, found)
        if (count := len(rows.labelled)) < 4:
            return settings.classes is not None
        if not is_open or count > _MOST_ROWS:
            return False
        classes = len((fitted := with_classes(rows, settings)).classes)
        if count > max(_ROWS_TO_FINE_TUNE, _MOST_PER_CLASS * classes):
            return False
        inputs = list(used_columns(type_columns(rows.labelled, found.target, settings)).values())
        if count > _MOST_PER_CLASS * classes:  # Fine-tuning can keep to a time budget, and suits several labels.
            return inputs == ["text"] and task is Classify and settings.time is None
        kinds = set(inputs)
        if kinds == {"text"} or count > _MOST_BESIDE_COLUMNS * classes:
            return kinds == {"text"}
        if settings.given_among(FEW_LABELS):
            return True
        return (
            "text" in kinds and "text" in used_columns(choose_columns(rows.labelled, fitted, settings).columns).values()
        )
