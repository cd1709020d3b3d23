"""What `fit` or `pretrain` would see and do, or what a model holds. It needs neither weights nor torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open

from addnorm.config import PRETRAINING, Settings
from addnorm.corpus.reader import paths_in
from addnorm.errors import ConfigError
from addnorm.files import user_path
from addnorm.io.read import Data, is_annotated
from addnorm.io.text_files import is_gzip
from addnorm.notices import collect, notify
from addnorm.progress import counting
from addnorm.store import bundle, folder
from addnorm.store.bases import is_checkpoint, open_base
from addnorm.tabular.duplicates import count_duplicates, row_hashes
from addnorm.tabular.schema import IGNORED
from addnorm.tabular.target import find_target
from addnorm.tasks import INPUTS
from addnorm.tasks.choice import recognised
from addnorm.tasks.columns import type_columns
from addnorm.tasks.corpus_survey import survey_corpus
from addnorm.tasks.ensemble_inputs import fit_table_inputs
from addnorm.tasks.imported import describe_imported, imported_task
from addnorm.tasks.new_bert import describe_shape
from addnorm.tasks.pretrain_plan import rough_schedule
from addnorm.tasks.row_task import RowTask
from addnorm.tasks.survey import describe_columns, survey
from addnorm.tasks.translation import plan
from addnorm.tasks.translation.codec import Codec
from addnorm.tasks.translation.sides import read_training_table, why_translate
from addnorm.tasks.translation.survey import survey_pairs
from addnorm.text.text_tables import is_table


def _inspect_checkpoint(path: Path) -> dict[str, Any]:
    base = open_base(path.as_posix())
    with folder.reading(path):
        if task := imported_task(base):
            return {"model": str(path), **describe_imported(base, task)}
    network = f"BERT with {describe_shape(base.config)}"
    return {"model": str(path), "task": "pretrain", "network": network, "vocabulary": base.tokenizer.size}


def _inspect_bundle(path: Path) -> dict[str, Any]:
    manifest = folder.read_versioned(path / bundle.MANIFEST)
    with folder.reading(path):
        origin = {"model": str(path), "format": manifest["format"], "addnorm": manifest["addnorm"]}
        return {**origin, "columns": manifest["inputs"]["columns"], **manifest["summary"]}


def _inspect_model(path: Path) -> dict[str, Any]:
    manifest = folder.read_manifest(path)
    with folder.reading(path), safe_open(path / folder.WEIGHTS, framework="np"):
        inputs, summary = manifest["inputs"], manifest["summary"]
        if inputs["kind"] == "corpus":  # Opening it shows whether it is whole.
            summary = {**_inspect_checkpoint(path), **summary}
        elif inputs["kind"] == "source":
            Codec.open(path, manifest)
        else:
            INPUTS[inputs["kind"]].from_json(inputs, folder.read_tokenizer(path))
        return {"model": str(path), "format": manifest["format"], "addnorm": manifest["addnorm"], **summary}


def _inspect_data(data: Data, valid: Data, settings: Settings) -> dict[str, Any]:
    table = read_training_table(data, settings)
    if reason := why_translate(table, settings):
        pairs = survey_pairs(table, reason, settings, valid)
        return {**pairs.to_json(), "network": plan.describe(plan.shape(pairs, plan.with_size(pairs, settings)))}
    is_named = settings.target or settings.task in ("tag", "answer") or recognised(table, settings)
    if not is_named and find_target(table, None) is None:
        notify("Add --target COLUMN to see the task, the split and the network.")
        columns = type_columns(table, None, settings)
        used = [name for name, column in columns.items() if column.type != IGNORED]
        read = {"rows": len(table), "read_as": dict(table.read_as), "columns": describe_columns(table, columns)}
        return {"task": None, **read, "duplicates": count_duplicates(row_hashes(table, used or table.columns))}
    found = survey(table, settings, valid, quality=settings.quality_on(settings.device in ("auto", "cpu")))
    others = {name: kind for name, kind in found.inputs.items() if kind != "text"}
    if others and isinstance(found.task, RowTask):  # For the notices about gaps, unreadable cells and rare categories.
        fit_table_inputs(found.train.table, others, found.task, settings).encode(found.train.whole)
    return found.to_json()


def _inspect_corpus(data: Data, valid: Data, settings: Settings) -> dict[str, Any]:
    found = survey_corpus(data, settings, open_base(settings.base) if settings.base else None, valid, counting)
    return {**found.to_json(), **rough_schedule(found, settings)}


def _is_corpus(paths: list[Path], settings: Settings) -> bool:
    if settings.among(["target", "source", "target_file"]) or settings.task in ("translate", "tag", "answer"):
        return False
    if len(paths) > 1 or settings.among(PRETRAINING):
        return True
    if paths and is_annotated(paths[0]):
        return False
    return any(path.is_dir() or is_gzip(path) or (path.is_file() and not is_table(path, settings)) for path in paths)


def describe(data: Data, valid: Data, given: Mapping[str, Any]) -> dict[str, Any]:
    settings, paths = Settings.of(given), [user_path(path) for path in paths_in(data) or []]
    one = paths[0] if len(paths) == 1 else None
    with collect() as warnings:
        if one and bundle.is_bundle(one):
            result = _inspect_bundle(one)
        elif one and (
            any((one / name).is_file() for name in (folder.MANIFEST, folder.WEIGHTS))
            or (one.name and folder.run_folder(one).is_dir())
        ):
            result = _inspect_model(one)
        elif (
            one and (one.is_dir() or not one.suffix[1:].isalpha()) and is_checkpoint(one)
        ):  # data/a.csv is no hub name.
            result = _inspect_checkpoint(one)
        elif _is_corpus(paths, settings):
            result = _inspect_corpus(data, valid, settings)
        elif len(paths) > 1:
            raise ConfigError("--target goes with one table. Join the files first, or leave it out for a corpus.")
        else:
            result = _inspect_data(one or data, valid, settings)
    return {**result, "warnings": list(warnings)}


def inspect(
    data: Data, target: str | Sequence[str] | None = None, *, valid: Data = None, **settings: Any
) -> dict[str, Any]:
    """Describe a table as `fit` would see it, a corpus as `pretrain` would, or a model folder."""
    return describe(data, valid, {"target": target, **settings})
