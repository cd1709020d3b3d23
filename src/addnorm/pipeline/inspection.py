"""`inspect`: describe data as `fit` or `pretrain` would see it, or a saved model, without loading weights or torch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import safe_open

from addnorm.core.config import PRETRAINING, Settings, chosen_language
from addnorm.core.errors import DataError
from addnorm.core.extras import requires_whole_install
from addnorm.core.files import matching_paths
from addnorm.core.messages import message
from addnorm.core.messages.storage import plain
from addnorm.core.notices import collect, notify
from addnorm.core.stored import entry
from addnorm.data.io.formats.class_folders import class_folders
from addnorm.data.io.kinds import Kind
from addnorm.data.io.lines import kind_of
from addnorm.data.io.read import Data, paths_in
from addnorm.data.io.table import Table
from addnorm.data.io.text_files import find_files
from addnorm.data.tabular.columns import note_unused, type_columns
from addnorm.data.tabular.duplicates import count_duplicates, row_hashes
from addnorm.data.tabular.schema import IGNORED, describe_columns, infer_column, used_columns
from addnorm.data.text.text_tables import is_table, table_pieces
from addnorm.methods.hugging_face import describe_checkpoint
from addnorm.methods.runtime import no_runtime
from addnorm.model.kinds import stored_inference
from addnorm.pipeline.choose import choose, make_source
from addnorm.pipeline.source import read_training_table
from addnorm.store import bundle, folder
from addnorm.store.bases import is_checkpoint, open_base
from addnorm.store.saved import Saved
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.choice import has_target
from addnorm.tasks.pretrain import Pretrain

_MOST_FILES = 20  # Of a corpus, which are searched for labels.


def _inspect_checkpoint(path: Path) -> dict[str, Any]:
    base = open_base(path.as_posix())
    with folder.reading(path):
        return {"model": str(path), **describe_checkpoint(base)}


def _inspect_bundle(path: Path) -> dict[str, Any]:
    manifest = bundle.read_manifest(path)
    with folder.reading(path):
        origin = {"model": str(path), "format": manifest["format"], "addnorm": manifest["addnorm"]}
        origin["megabytes"] = bundle.size_of(path) / 1e6
        return {**origin, "columns": entry(entry(manifest, "inputs"), "columns"), **folder.read_summary(manifest)}


def _inspect_model(path: Path) -> dict[str, Any]:
    manifest = folder.read_manifest(path)
    with folder.reading(path), safe_open(path / folder.WEIGHTS, framework="np"):
        stored_inference(manifest, Saved.read(path, manifest), no_runtime, str(path))  # Detects a damaged folder.
        summary = folder.read_summary(manifest)
        if stored_task(manifest).data_format == DataFormat.CORPUS:  # A re-saved checkpoint has no training summary.
            summary = {**_inspect_checkpoint(path), **summary}
        return {"model": str(path), "format": manifest["format"], "addnorm": manifest["addnorm"], **summary}


def _inspect_columns(table: Table, settings: Settings) -> dict[str, Any]:
    notify(message("target-needed"))
    note_unused(columns := type_columns(table, None, settings))
    read = {"rows": len(table), "read_as": dict(table.read_as), "columns": describe_columns(table, columns)}
    return {
        "task": None,
        **read,
        "duplicates": count_duplicates(row_hashes(table, used_columns(columns) or table.columns)),
    }


def _inspect_data(data: Data, table: Table | None, valid: Data, settings: Settings) -> dict[str, Any]:
    """Describe a table, or a corpus if `table` is None. A table with no target gets only its columns described."""
    if table is not None and not has_target(table, settings):
        return _inspect_columns(table, settings)
    on_cpu = settings.device in ("auto", "cpu")  # Detecting a GPU would import torch, so `auto` counts as the CPU.
    problem, method = choose(make_source(data, table, valid, settings, on_cpu))
    return problem.facts | method.preview(problem)


def _holds_only_text(path: Path, settings: Settings) -> bool:
    """Return whether a file is raw text, or a table of texts with nothing that could be a label."""
    if kind_of(path, settings) in (Kind.LINES, None):
        return True
    with collect(muted=True), suppress(DataError):
        if not is_table(path, settings):
            return False
        table = next(iter(table_pieces(path, settings)))  # JSON Lines may be huge.
        types = [kind for name in table.columns if (kind := infer_column(table, name).type) not in ("date", IGNORED)]
        return types == ["text"] and not has_target(table, settings)
    return False


def _is_corpus(paths: list[Path], settings: Settings) -> bool:
    """Return whether the settings ask for pre-training, or the files hold nothing else that `fit` could learn."""
    if settings.given_among(["target", "source", "target_file", "classes", "words", "task"]):
        return False
    if settings.given_among(PRETRAINING):
        return True
    if not (paths and all(path.exists() for path in paths)):
        return False
    if len(paths) == 1 and not paths[0].is_dir():
        return kind_of(paths[0], settings) is Kind.LINES
    if len(paths) == 1 and class_folders(paths[0]):
        notify(message("class-folders-or-corpus", path=paths[0]))
        return False
    with collect(muted=True):
        files = [file for path in paths for file in find_files(path)]
    are_texts = (_holds_only_text(file, settings) for file in files[:: 1 + len(files) // _MOST_FILES])
    return any(are_texts) if all(path.is_dir() for path in paths) else all(are_texts)  # `fit` takes no such folder.


def describe(data: Data, valid: Data, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result of `inspect`, with its `Message` objects kept so that they can be translated."""
    settings, paths = Settings.of(given), [match for path in paths_in(data) or [] for match in matching_paths(path)]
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
        ):  # The suffix test keeps a path such as data/a.csv from being taken for a Hugging Face Hub name.
            result = _inspect_checkpoint(one)
        elif settings.task == Pretrain.name or _is_corpus(paths, settings):
            result = _inspect_data(data, None, valid, replace(settings, task=None))
        else:
            result = _inspect_data(data, read_training_table(paths or data, settings), valid, settings)
    return {**result, "warnings": list(warnings)}


@requires_whole_install()
def inspect(
    data: Data, target: str | Sequence[str] | None = None, *, valid: Data = None, **settings: Any
) -> dict[str, Any]:
    """Describe a table as `fit` would see it, a corpus as `pretrain` would, or a model folder."""
    with chosen_language(settings.get("lang")):
        return plain(describe(data, valid, {"target": target, **settings}))
