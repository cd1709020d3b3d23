"""Tokenised corpora, kept on disk between runs and read through memory maps."""

import hashlib
import json
import mmap
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from addnorm.cache import KEPT_SECONDS, cache_folder
from addnorm.corpus.reader import Corpus
from addnorm.corpus.token_files import Segmentation, TokenCounts, file_types, write_tokens
from addnorm.errors import DataError
from addnorm.files import read_json, temporary_path, write_json
from addnorm.progress import progress_bar
from addnorm.text.stats import CorpusStats
from addnorm.text.tokenizer import Tokenizer

_LAYOUT = 1  # Increase when the file layout or sentence splitting changes. Resuming a run depends on this version.
_INDEX = "index.json"


@dataclass(frozen=True)
class TokenCache:
    folder: Path  # Named by a hash of the text, the vocabulary and the segmentation.
    tokenizer: Tokenizer
    segmentation: Segmentation
    totals: TokenCounts
    types: dict[str, str]

    def mapped(self, name: str) -> NDArray[Any]:
        """Memory-map one of the `file_types` files. Each call makes a new map, so dropping it releases its pages."""
        try:
            with (self.folder / name).open("rb") as file:
                is_empty = not os.fstat(file.fileno()).st_size
                data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise DataError(
                f"The token cache {self.folder} cannot be read ({error.strerror}). Run the command again, with "
                "--resume if it was training."
            ) from None
        return np.frombuffer(data, self.types[name])


def _sizes(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in file_types(0)}


def _stored_totals(folder: Path) -> TokenCounts | None:
    """Return a cache entry's counts, or None if the entry is missing or incomplete."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = read_json(folder / _INDEX)
        if index["sizes"] == _sizes(folder):
            return TokenCounts(**index["tally"])
    return None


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
    draft = temporary_path(folder)
    try:
        if (totals := _stored_totals(folder)) is None:
            root.mkdir(parents=True, exist_ok=True)
            draft.mkdir(mode=0o700)  # Private, since the text can be recovered from the ids.
            with progress_bar("tokenising", stats.length, "characters") as tick:
                totals = write_tokens(corpus.lines(), tokenizer, segmentation, draft, tick)
            write_json(draft / _INDEX, {"tally": asdict(totals), "sizes": _sizes(draft)})
            if _stored_totals(folder) is None:  # Another process may have been quicker.
                shutil.rmtree(folder, ignore_errors=True)
                draft.rename(folder)
        os.utime(folder)
        _remove_unused(root)
    except OSError as error:
        raise DataError(
            f"The token cache {root} cannot be written ({error.strerror}). Free some disk space, or name another "
            "folder in the ADDNORM_CACHE environment variable."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return TokenCache(folder, tokenizer, segmentation, totals, file_types(tokenizer.size))
