"""Exporting a model as an ONNX bundle: in float, in int8, or as the best that fits a size."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.analysis.coverage import calibrate
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.files import unused_name
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.protocols import ExportsToOnnx
from addnorm.methods.shrinking import candidates
from addnorm.methods.shrinking.candidates import Candidate
from addnorm.model.bundle_writing import Draft, Traced, write_bundle
from addnorm.model.export_check import Run, check_drop, compare, held_out_rows, require_data, split_rows
from addnorm.model.inference import Inference
from addnorm.store import bundle
from addnorm.store.int8 import PREFIX
from addnorm.tasks.base.task import DataFormat

SIZE_TOLERANCE = 0.02
_FIXED_BYTES = 50_000  # About what a bundle takes beside its weights, its tokenizers and its `inputs`.
_USED_SHARE = 0.8  # A float graph leaves out the weights that it never uses, so it is tried if this share fits.
_CALIBRATION_ROWS, _MEASUREMENT_BYTES = 1000, 20_000  # Room is kept in the manifest for what the held-out rows show.


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `Model.export` that choose among the forms of a bundle."""

    int8: bool
    max_bytes: int | None
    data: Data
    force: bool
    reading: Mapping[str, Any]

    def check(self) -> None:
        if self.max_bytes or self.int8:
            require_data(self.data, message("export-size-changes" if self.max_bytes else "export-int8-changes"))
        elif self.data is not None or self.force or self.reading:
            raise ConfigError(message("export-float-unmeasured"))


@dataclass(frozen=True)
class _Drafts:
    """Writes forms of one model into folders of their own, among which one is chosen."""

    folder: Path
    inference: Inference
    origin: Mapping[str, Any]
    local_paths: Sequence[str]

    def write(self, candidate: Candidate, traced: Traced | None = None) -> Draft:
        predictor = self.inference.predictor.with_reader(candidate.predictor)
        path, inference = unused_name(self.folder / "draft"), replace(self.inference, predictor=predictor)
        origin, reference = dict(self.origin), inference.reference
        if candidate.changes:
            origin["changes"] = candidate.changes
            inference = replace(
                inference, reference=reference and reference.for_smaller_model(candidate.predictor.columns)
            )
        traced = traced or Traced.of(candidate.predictor)
        return write_bundle(path, inference, traced, candidate.precision, origin, self.local_paths)

    def in_float(self) -> Draft:
        return self.write(Candidate(self.inference.predictor.of_passages, "float", []))

    def within(self, limit: int, make: Callable[[int], Candidate | None], files: Sequence[str]) -> Draft | None:
        """Write the candidate that `make` gives for the bytes left beside `files`. Ask for fewer if it is too large."""
        room = limit - _FIXED_BYTES - sum(len(content.encode()) for content in files)
        while candidate := make(room):
            if (excess := (draft := self.write(candidate)).size + _MEASUREMENT_BYTES - limit) <= 0:
                return draft
            room -= 2 * excess + room // 100
        return None


def _in_int8(drafts: _Drafts, request: Request) -> Draft:
    table = held_out_rows(drafts.inference, request.data, request.reading)
    candidate = candidates.in_eight_bits(drafts.inference.predictor.of_passages)
    traced, full = Traced.of(candidate.predictor), Settings(effort="full")  # Every row then tests the network.
    sides = {name: drafts.write(candidate._replace(precision=name), traced) for name in ("float", "int8")}
    runs = {name: Run.of(one.inference.predictor.with_settings(full), table, one.size) for name, one in sides.items()}
    check_drop(facts := compare(table, runs), request.force, message("export-without-int8"))
    return sides["int8"].with_entries("summary", int8=facts)


def _fitting(drafts: _Drafts, limit: int, int8: bool, learning: Table) -> list[Draft]:
    """Return the model itself if it fits, and otherwise the largest network and n-gram model that do."""
    predictor, saved = drafts.inference.predictor.of_passages, drafts.inference.saved(drafts.local_paths)
    weights = sum(one.nbytes for name, one in saved.weights.items() if not name.startswith(PREFIX))
    inputs = json.dumps(saved.inputs, indent=1, ensure_ascii=False)
    least = _USED_SHARE * weights + sum(one.nbytes for one in saved.ngrams.values()) + _FIXED_BYTES
    if not int8 and least < limit and (draft := drafts.in_float()).size + _MEASUREMENT_BYTES <= limit:
        return [draft]
    network = partial(candidates.smaller_network, predictor, drafts.inference.predictor.as_read(learning))
    found = [
        drafts.within(limit, partial(candidates.ngrams_alone, predictor), [inputs]),
        drafts.within(limit, network, [inputs, *saved.tokenizers.values()]),
    ]
    return [draft for draft in found if draft]


def _recalibrated(draft: Draft, table: Table, run: Run, are_seen: bool) -> Draft:
    """Give a model that has changed its own calibration for `--coverage` and `--min-precision`.

    Training rows cannot give one.
    """
    if not (draft.inference.conformal and "changes" in draft.manifest["summary"]):
        return draft
    assert isinstance(run.predictor, LabelledPredictor)
    rows = np.arange(min(len(table), _CALIBRATION_ROWS))
    conformal = None if are_seen else calibrate(run.predictor, table.take(rows), run.results[rows])
    acceptance = None if are_seen else draft.inference.acceptance
    acceptance = acceptance and acceptance.for_other_model(run.predictor, table.take(rows), run.results[rows])
    parts = {"conformal": conformal, "acceptance": acceptance}
    return draft.with_entries("inputs", **{name: part and asdict(part) for name, part in parts.items()})


def _within_size(drafts: _Drafts, request: Request, limit: int) -> Draft:
    table, learning, are_seen = split_rows(drafts.inference, request.data, request.reading)
    if not (found := _fitting(drafts, limit, request.int8, learning)):
        raise ModelError(message("export-nothing-fits", size=limit / 1e6))
    original = Run.of(drafts.inference.predictor, table)
    runs = [(draft, Run.of(draft.inference.predictor, table)) for draft in found]
    draft, run = min(runs, key=lambda one: one[1].loss(table, original if are_seen else None)) if runs[1:] else runs[0]
    facts = compare(table, {"original": original, "bundle": run}, SIZE_TOLERANCE)
    if are_seen:
        notify(message("export-rows-seen", source=table.source))
        facts["on_training_rows"] = True
    check_drop(facts, request.force, message("export-larger"))
    return _recalibrated(draft, table, run, are_seen).with_entries("summary", max_size=facts)


def export_bundle(
    inference: Inference,
    out: Path,
    request: Request,
    *,
    origin: Mapping[str, Any],
    local_paths: Sequence[str],
    overwrite: bool,
) -> dict[str, Any]:
    """Write a bundle. `origin` holds the entries of the model's summary that the bundle's summary repeats."""
    source = inference.able(ExportsToOnnx).for_onnx()
    if source.task.data_format == DataFormat.TEXTS:  # Only the encoder is exported.
        inference, origin = Inference(source), {}
    request.check()
    with collect(), bundle.writing_bundle(out, overwrite) as path:
        drafts = _Drafts(path.parent, inference, origin, local_paths)
        if request.max_bytes:
            chosen = _within_size(drafts, request, request.max_bytes)
        else:
            chosen = _in_int8(drafts, request) if request.int8 else drafts.in_float()
        size = chosen.size
        for file in list(chosen.path.iterdir()):
            file.rename(path / file.name)
    return {"format": "onnx", "out": str(out), "megabytes": size / 1e6, **chosen.manifest["summary"]}
