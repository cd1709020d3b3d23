"""Opening and copying an ONNX bundle. Nothing here imports torch."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import ModelError
from addnorm.core.extras import requires_extra
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.methods.neural.spec import NetworkSpec, RowSpec
from addnorm.methods.protocols import ExportsToOnnx
from addnorm.model.inference import Inference
from addnorm.model.kinds import stored_inference
from addnorm.store import bundle, folder
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.model.deploy.session import Session

_HOST_TOLERANCE = {"float": 1e-3, "int8": 0.05}  # In int8, a tiny float difference can flip a rounding.


def difference(expected: Array, found: Array) -> float:
    """Return the largest absolute difference, divided by the largest magnitude in `expected` if that is over 1."""
    return float(np.abs(expected - found).max() / max(1.0, np.abs(expected).max()))


def open_graph(path: Path, manifest: Mapping[str, Any], graph: str = bundle.GRAPH) -> tuple[Inference, Session]:
    """Return what a bundle's folder predicts with, and the session that runs its graph."""
    with requires_extra("onnx", message("run-purpose-bundle")):
        from addnorm.model.deploy.session import Session

    def runtime(spec: NetworkSpec, head: Head, weights: Mapping[str, Array]) -> Session:
        if not isinstance(spec, RowSpec):
            raise DamagedFile(message("stored-network-not-for-bundle"))
        return Session(path / graph, spec.preprocessor)

    inference = stored_inference(manifest, Saved.read(path, manifest), runtime, str(path))
    return inference, cast(Session, inference.able(ExportsToOnnx).for_onnx().forward)


def open_bundle(path: Path) -> tuple[Inference, dict[str, Any]]:
    """Open a bundle, unless this machine's outputs for the stored sample differ from the exporting machine's.

    The bundle's summary is returned too.
    """
    manifest = bundle.read_manifest(path)
    with folder.reading(path):
        (inference, session), summary = open_graph(path, manifest), entry(manifest, "summary", dict)
        sample = entry(manifest, "sample")
        stored = entry(sample, "feeds", dict)
        feeds = {name: np.array(entry(one, "values"), entry(one, "type")) for name, one in stored.items()}
        gap = difference(np.array(entry(sample, "outputs")), session.run(feeds))
        if not gap <= entry(_HOST_TOLERANCE, entry(summary, "precision")):
            raise ModelError(message("model-bundle-differs", path=path, gap=gap))
    return inference, summary


def copy_bundle(path: Path, out: Path, overwrite: bool) -> None:
    with bundle.writing_bundle(out, overwrite) as draft:
        for name in bundle.OWN_FILES:
            if name in (bundle.MANIFEST, bundle.GRAPH) or (path / name).exists():
                shutil.copyfile(path / name, draft / name)
