"""Tokenised corpora, kept on disk between runs and read through memory maps."""

import hashlib
import io
import json
import mmap
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from addnorm.core.cache import KEPT_SECONDS, cache_folder
from addnorm.core.errors import DataError, WriteError
from addnorm.core.files import checksum, drafting, read_json, write_json
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.progress import progress_bar
from addnorm.data.corpus.reader import Corpus
from addnorm.data.corpus.token_files import Segmentation, TokenCounts, file_types, write_tokens
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.tokenizer import Tokenizer

_LAYOUT = 1  # Increase when the file layout or sentence splitting changes. Resuming a run depends on this version.
_INDEX = "index.json"
_MOST_IN_MEMORY = 200_000_000  # Characters. A longer corpus is not tokenised without its cache.


@dataclass(frozen=True)
class TokenCache:
    folder: Path  # Named by a hash of the text, the vocabulary and the segmentation.
    tokenizer: Tokenizer
    segmentation: Segmentation
    totals: TokenCounts
    types: dict[str, str]
    in_memory: dict[str, bytes] = field(default_factory=dict, repr=False)  # The files, if they could not be written.

    def mapped(self, name: str) -> NDArray[Any]:
        """Memory-map one of the `file_types` files. Each call makes a new map, so dropping it releases its pages."""
        if self.in_memory:
            return np.frombuffer(self.in_memory[name], self.types[name])
        try:
            with (self.folder / name).open("rb") as file:
                is_empty = not os.fstat(file.fileno()).st_size
                data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise DataError(message("corpus-cache-unreadable", path=self.folder, reason=error.strerror)) from None
        return np.frombuffer(data, self.types[name])


def _checksums(folder: Path, totals: TokenCounts) -> list[int]:
    return [zlib.crc32(repr(totals).encode()), *(checksum(folder / name) for name in file_types(0))]


def _stored_totals(folder: Path) -> TokenCounts | None:
    """Return a cache entry's counts, or None if the entry is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = read_json(folder / _INDEX)
        if index["checksums"] == _checksums(folder, totals := TokenCounts(**index["tally"])):
            return totals
    return None


def _write_entry(folder: Path, tokenise: Callable[[Mapping[str, BinaryIO]], TokenCounts]) -> TokenCounts:
    with drafting(folder) as draft:
        draft.mkdir(mode=0o700)  # Private, since the text can be recovered from the ids.
        with ExitStack() as stack:
            totals = tokenise({name: stack.enter_context((draft / name).open("wb")) for name in file_types(0)})
        write_json(draft / _INDEX, {"tally": asdict(totals), "checksums": _checksums(draft, totals)})
        if _stored_totals(folder) is None:  # Another process may have been quicker.
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return totals


def _remove_unused(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):
            is_ours = re.fullmatch(r"[0-9a-f]{32}|\.[0-9a-f]{32}\.\w{8}\.draft", entry.name)
            if is_ours and time.time() - entry.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(entry)


def cached_tokens(corpus: Corpus, stats: CorpusStats, tokenizer: Tokenizer, segmentation: Segmentation) -> TokenCache:
    """Return the corpus's cache entry, tokenising it unless the same text, vocabulary and segmentation are cached."""
    root = cache_folder("corpora")
    key = json.dumps([_LAYOUT, stats.digest, tokenizer.to_text(), asdict(segmentation)])
    folder = root / hashlib.sha256(key.encode()).hexdigest()[:32]
    types, in_memory = file_types(tokenizer.size), {}

    def tokenise(files: Mapping[str, BinaryIO]) -> TokenCounts:
        with progress_bar("tokenising", stats.length, "characters") as tick:
            return write_tokens(corpus.lines(), tokenizer, segmentation, files, tick)

    with suppress(OSError):  # A cache that can only be read still serves.
        os.utime(folder)
    with suppress(OSError):
        _remove_unused(root)
    try:
        totals = _stored_totals(folder) or _write_entry(folder, tokenise)
    except WriteError as error:
        if stats.length > _MOST_IN_MEMORY:
            raise WriteError(
                message("unwritten-token-cache", path=root), error.reason, message("remedy-other-cache")
            ) from None
        notify(message("token-cache-unwritten", error=error.reason.strerror))
        totals = tokenise(files := {name: io.BytesIO() for name in types})
        in_memory = {name: file.getvalue() for name, file in files.items()}
    return TokenCache(folder, tokenizer, segmentation, totals, types, in_memory)
