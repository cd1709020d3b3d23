"""The folder of an ONNX bundle. docs/model-folder.md describes the format."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.files import write_text
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.store import folder
from addnorm.store.migrations.formats import upgraded

MANIFEST, GRAPH, NETWORK, REQUIREMENTS = "bundle.json", folder.GRAPH, folder.NETWORK_GRAPH, "requirements.txt"
OWN_FILES: tuple[str, ...] = (MANIFEST, GRAPH, NETWORK, REQUIREMENTS, folder.NGRAMS)
OWN_FILES += (folder.TOKENIZER, folder.SOURCE_TOKENIZER, folder.SECOND_TOKENIZER)


@dataclass(frozen=True)
class ArrayPlace:
    """Where the file of a bundle's graph holds one of the n-gram model's arrays."""

    offset: int
    type: str
    shape: list[int]

    def read(self, content: Any) -> Array:
        try:
            return np.frombuffer(content, self.type, math.prod(self.shape), self.offset).reshape(self.shape).copy()
        except (TypeError, ValueError):
            raise DamagedFile(message("stored-ngrams-misfit")) from None


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def size_of(path: Path) -> int:
    return sum((path / name).stat().st_size for name in OWN_FILES if (path / name).exists())


def read_manifest(path: Path) -> dict[str, Any]:
    with folder.reading(path):
        return upgraded(folder.read_versioned(path / MANIFEST))


def write_requirements(path: Path) -> None:
    """Write a bundle's requirements.txt: addnorm's dependencies, with onnxruntime in place of torch."""
    from importlib.metadata import requires

    wanted = [line for line in requires("addnorm") or [] if "extra" not in line or line.startswith("onnxruntime")]
    lines = {line.partition(";")[0].strip() + "\n" for line in wanted if not line.startswith("torch")}
    write_text(path / REQUIREMENTS, "".join(sorted(lines)))


@contextmanager
def writing_bundle(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield the folder to write the graph, the input files and the manifest in."""
    folder.check_destination(out, overwrite, is_bundle)
    with folder.writing_folder(out, OWN_FILES) as draft:
        yield draft
