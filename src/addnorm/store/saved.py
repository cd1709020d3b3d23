"""`Saved`: what a predictor stores, apart from the files that hold it. Nothing here imports torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, load_file, save_file

from addnorm.core.arrays import Array
from addnorm.core.files import write_text
from addnorm.core.stored import entry
from addnorm.store.folder import NGRAMS, WEIGHTS, read_tokenizers
from addnorm.store.int8 import without_float_weights
from addnorm.store.migrations.formats import upgraded_weights


class _WeightsFile(Mapping[str, Array]):
    """The arrays of a safetensors file, which is read when the first one is asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        # A memory map would show the new content, or crash the process, if the file were overwritten in place.
        return upgraded_weights(load_file(self._path, backend="pread"))

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


@dataclass(frozen=True)
class Saved:
    inputs: dict[str, Any]  # The `inputs` entry of model.json. Its `kind` names the method that loads it.
    weights: Mapping[str, Array] = field(default_factory=dict)  # A quantised matrix may lack its fp32 form.
    tokenizers: Mapping[str, str] = field(default_factory=dict)  # The content of each tokenizer file, by its name.
    ngrams: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, manifest: Mapping[str, Any]) -> Self:
        """Read a model folder or a bundle."""
        ngrams = load((path / NGRAMS).read_bytes()) if (path / NGRAMS).exists() else {}
        return cls(entry(manifest, "inputs", dict), _WeightsFile(path / WEIGHTS), read_tokenizers(path), ngrams)

    def write_input_files(self, path: Path) -> None:
        """Write the tokenizers and the n-gram model into a model folder or a bundle."""
        for name, content in self.tokenizers.items():
            write_text(path / name, content)
        if self.ngrams:
            save_file(dict(self.ngrams), path / NGRAMS)

    def write_weights(self, path: Path) -> None:
        weights = without_float_weights(self.weights)
        save_file({name: np.require(value, requirements="C") for name, value in weights.items()}, path / WEIGHTS)
