"""The folder of an ONNX bundle. docs/model-folder.md describes the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from addnorm.core.files import write_text
from addnorm.store import folder
from addnorm.store.migrations.formats import upgraded

MANIFEST, GRAPH, REQUIREMENTS = "bundle.json", folder.GRAPH, "requirements.txt"
OWN_FILES = (MANIFEST, GRAPH, REQUIREMENTS, folder.TOKENIZER, folder.SECOND_TOKENIZER, folder.NGRAMS)


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(path: Path) -> dict[str, Any]:
    with folder.reading(path):
        return upgraded(folder.read_versioned(path / MANIFEST))


def _requirements() -> str:
    """Return a bundle's requirements.txt: addnorm's dependencies, with onnxruntime in place of torch."""
    wanted = [line for line in requires("addnorm") or [] if "extra" not in line or line.startswith("onnxruntime")]
    return "".join(sorted({line.partition(";")[0].strip() + "\n" for line in wanted if not line.startswith("torch")}))


@contextmanager
def writing_bundle(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield the folder to write the graph, the input files and the manifest in."""
    folder.check_destination(out, overwrite, is_bundle)
    with folder.writing_folder(out, OWN_FILES) as draft:
        write_text(draft / REQUIREMENTS, _requirements())
        yield draft
