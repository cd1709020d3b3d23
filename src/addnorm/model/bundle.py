"""Opening and copying an ONNX bundle. Nothing here imports torch."""

import mmap
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.model.inference import Inference
from addnorm.model.kinds import stored_inference
from addnorm.model.session import Session, run_graph, start_session
from addnorm.store import bundle, folder
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head

# How far two machines' outputs may differ. With whole numbers, a tiny difference can flip a rounding.
ROUNDING = {"float": 1e-3, "int8": 0.05, "int4": 0.05, "int3": 0.05}


def difference(expected: Array, found: Array) -> float:
    """Return the largest absolute difference, divided by the largest magnitude in `expected` if that is over 1."""
    return float(np.abs(expected - found).max() / max(1.0, np.abs(expected).max()))


def _start(path: Path, manifest: Mapping[str, Any], content: mmap.mmap, network: bytes | None) -> Any:
    """Start the network, unless this machine's outputs for the stored sample differ from the exporting machine's."""
    with folder.reading(path):
        session = start_session(network, content) if network else start_session(content[:])
        if sample := entry(manifest, "sample", dict | None):
            stored = entry(sample, "feeds", dict)
            feeds = {name: np.array(entry(one, "values"), entry(one, "type")) for name, one in stored.items()}
            gap = difference(np.array(entry(sample, "outputs")), run_graph(session, feeds)[-1])
            if not gap <= entry(ROUNDING, entry(entry(manifest, "summary"), "precision")):
                raise ModelError(message("model-bundle-differs", path=path, gap=gap))
    content.close()
    return session


def open_graph(path: Path, manifest: Mapping[str, Any]) -> tuple[Inference, list[Session]]:
    """Return what a bundle's folder predicts with, and the session of its network, if it has one.

    Up to format 6, a bundle's only graph is its network, and the n-gram model has a file of its own.
    """
    with (path / bundle.GRAPH).open("rb") as file:
        if not file.read(1):
            raise DamagedFile(message("stored-checksum-differs", file=bundle.MANIFEST))
        content, sessions = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), []
    places, saved = entry(manifest, "ngrams", dict[str, bundle.ArrayPlace] | None, None), Saved.read(path, manifest)

    def runtime(spec: NetworkSpec, head: Head, weights: Mapping[str, Array]) -> Session:
        network = None if places is None else (path / bundle.NETWORK).read_bytes()
        sessions.append(Session(partial(_start, path, manifest, content, network), spec.preprocessor))
        return sessions[0]

    if places:
        saved = replace(saved, ngrams={name: place.read(content) for name, place in places.items()})
    return stored_inference(manifest, saved, runtime, str(path)), sessions


def open_bundle(path: Path) -> tuple[Inference, dict[str, Any]]:
    """Return a bundle and its summary. Its network is started and checked when it is first needed."""
    manifest = bundle.read_manifest(path)
    with folder.reading(path):
        return open_graph(path, manifest)[0], entry(manifest, "summary", dict)


def copy_bundle(path: Path, out: Path, overwrite: bool) -> None:
    with bundle.writing_bundle(out, overwrite) as draft:
        for name in bundle.OWN_FILES:
            if name in (bundle.MANIFEST, bundle.GRAPH) or (path / name).exists():
                shutil.copyfile(path / name, draft / name)
