"""Going on from one of addnorm's own models, given as `--base`: its columns, its classes and its network."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from addnorm.analysis.reference import Reference
from addnorm.core.config import NEW_BERT, TABLE_NETWORK, Settings
from addnorm.core.errors import ConfigError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import entry
from addnorm.data.io.categories import category_indices, natural_order
from addnorm.data.io.table import Rows, Table, match_name, plain_name
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.features import CategoryColumn
from addnorm.data.tabular.schema import IGNORED, Column
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.mlp.ensemble import EnsembleSpec
from addnorm.methods.mlp.presets import preset_to_go_on
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.methods.specs import stored_spec
from addnorm.store import folder
from addnorm.tasks import stored_task
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import DataFormat, Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.regress import Regress

_FEWEST_NEW_ROWS = 20


@dataclass(frozen=True)
class EarlierModel:
    name: str
    task: Task
    spec: NetworkSpec

    @classmethod
    def open(cls, settings: Settings) -> Self | None:
        """Return the base if it is a model that `fit` trained. A pre-trained model is only an encoder."""
        if (
            settings.base is None
            or settings.pretrained is False
            or not folder.is_model(path := user_path(settings.base))
        ):
            return None
        manifest = folder.read_manifest(path)
        with folder.reading(path):
            if (task := stored_task(manifest)).data_format == DataFormat.CORPUS:
                return None
            return cls(
                settings.base, task, stored_spec(manifest, folder.read_tokenizers(path), folder.read_ngrams(path))
            )

    @property
    def has_encoder(self) -> bool:
        return isinstance(self.spec, TextSpec)

    def untrained_spec(self, settings: Settings, task: Task) -> NetworkSpec:
        """Return the spec of a model with no encoder, whose whole network goes on training."""
        if type(task) is not type(self.task):
            raise ConfigError(
                f"{self.name} has the task {self.task.name}, and these rows {task.name}. Leave out --base, or give "
                f"--task {self.task.name}."
            )
        shaping = [
            *TABLE_NETWORK,
            *NEW_BERT,
            "layers",
            "decoder_layers",
            "pre_norm",
            "shared_vocabulary",
            "ignore",
            "types",
        ]
        if given := settings.given_among(shaping):
            raise ConfigError(
                f"--base brings its own columns and shape, so {listing(given)} cannot be set. Leave one out."
            )
        return replace(self.spec, conformal=None, reference=None, continues=True)

    def columns_in(self, table: Table, target: str) -> dict[str, Column]:
        """Return the types of a table model's own columns. Any other column is ignored."""
        table.require(own := self.spec.preprocessor.columns)
        if match_name(target, own):
            raise ConfigError(f"{self.name} reads {target!r} as an input, so it cannot predict it. Leave out --base.")
        used = {
            table.find(name, "that the model needs"): Column(kind, message("column-of-base"))
            for name, kind in own.items()
        }
        return {
            name: used.get(name, Column(IGNORED, message("column-not-of-base")))
            for name in table.columns
            if name != target
        }

    def continued(self, task: LabelledTask, table: Table) -> LabelledTask | None:
        """Return the task with the earlier one's classes or scale, or None if the earlier head is of no use to it."""
        old = self.task
        if type(old) is not type(task) or isinstance(self.spec, MixedSpec | ProbeSpec):
            return None
        if isinstance(task, Regress) and isinstance(old, Regress):
            is_same = task.target == old.target or not self.has_encoder
            return (
                replace(task, centre=old.centre, scale=old.scale, output_activation=old.output_activation)
                if is_same
                else None
            )
        if isinstance(task, ClassTask) and isinstance(old, ClassTask):
            places = category_indices(pl.Series(task.classes), old.classes)
            if (places < 0).all() or (self.has_encoder and task.target != old.target):
                return None if self.has_encoder else task
            if new := [name for name, place in zip(task.classes, places, strict=True) if place < 0]:
                notify(message("classes-new-to-base", name=self.name, classes=listing(new)))
            return task.with_classes(table, sorted(old.classes + new, key=natural_order))
        return task

    def note_changes(self, task: LabelledTask) -> None:
        old = self.task
        if isinstance(old, LabelledTask) and plain_name(old.target) != plain_name(task.target):
            notify(message("other-target", name=self.name, theirs=old.target, ours=task.target))

    def new_rows(self, table: Table, columns: dict[str, str] | None = None) -> Rows | None:
        """Return the rows that can validate the earlier model, or None if all can. The result is empty if too few can.

        These are the rows that it never saw, from owners of whom it saw no row if there are enough of those.
        """
        reference, columns = self.spec.reference, columns or self.spec.preprocessor.columns
        if reference is None or not all(match_name(name, table.columns) for name in columns):
            notify(message("base-rows-unknown", name=self.name))
            return None
        if (rows := reference.new_rows(checksums := reference.checksums(table, columns))) is None:
            return None
        owners = owners_of(table)
        unmet = rows[~np.isin(owners[rows], owners[np.isin(checksums, reference.seen.checksums)])]
        return next((some for some in (unmet, rows) if len(some) >= _FEWEST_NEW_ROWS), rows[:0])


def earlier_reference(settings: Settings, *, of_corpus: bool) -> Reference | None:
    """Return the record of what `--base` trained on, if it is one of addnorm's models and of the same kind of data."""
    if settings.base is None or not folder.is_model(path := user_path(settings.base)):
        return None
    manifest = folder.read_manifest(path)
    with folder.reading(path):
        is_alike = (stored_task(manifest).data_format == DataFormat.CORPUS) == of_corpus
        return entry(entry(manifest, "inputs"), "reference", Reference, None) if is_alike else None


def with_earlier_decisions(task: LabelledTask, settings: Settings) -> Settings:
    """Return the settings with the positive class, costs and threshold of the classifier `--base`, if none is given."""
    old = earlier.task if (earlier := EarlierModel.open(settings)) else None
    if not (isinstance(old, Classify) and isinstance(task, Classify)):
        return settings
    if (category_indices(pl.Series(old.classes), task.classes) < 0).any() or settings.positive or settings.cost:
        return settings
    costs = dict(zip(old.classes, old.costs, strict=True)) if old.costs and not settings.class_weight else None
    is_chosen = old.positive is not None and (len(task.classes) == 2 or len(old.classes) > 2)
    positive = old.classes[old.positive or 0] if is_chosen else None
    threshold = settings.threshold or (old.threshold if is_chosen and settings.metric != "macro_f1" else None)
    return replace(settings, positive=positive, cost=costs, threshold=threshold)


def with_new_rows(spec: EnsembleSpec, train: Table) -> EnsembleSpec:
    """Return an ensemble's spec with a short schedule for these rows, and with their new categories added."""
    features = spec.preprocessor.features

    def extended(column: CategoryColumn) -> CategoryColumn:
        keys = pl.Series(CategoryColumn.fit(train, column.name).keys, dtype=pl.String)
        return replace(column, keys=column.keys + keys.filter(category_indices(keys, column.keys) < 0).to_list())

    features = replace(features, categories=list(map(extended, features.categories)))
    preset, preprocessor = preset_to_go_on(len(train)), replace(spec.preprocessor, features=features)
    return replace(spec, preprocessor=preprocessor, preset=preset, numbers_lr=preset.numbers_lr, train_rows=len(train))
