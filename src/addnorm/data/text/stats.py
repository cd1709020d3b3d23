"""Corpus statistics, collected in one pass before tokenising."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

END = ""  # In a stream of lines, this ends a document.
_SAMPLE_CHARACTERS = 8_000_000
_CHUNK_CHARACTERS = 200_000


@dataclass(frozen=True)
class CorpusStats:
    digest: str
    documents: int
    lines: int
    characters: dict[str, int]  # How often each character occurs.
    sample: list[str]  # Evenly spaced lines; all of them, in a small corpus.

    @property
    def length(self) -> int:
        return sum(self.characters.values())

    @classmethod
    def of(cls, stream: Iterable[str], tick: Callable[[int], None] = lambda _: None) -> Self:
        """Collect the statistics of a stream of lines. `tick` receives the number of characters read so far."""
        digest, counts = hashlib.sha256(), np.zeros(sys.maxunicode + 1, np.int64)
        chunk: list[str] = []
        sample: list[str] = []
        documents = lines = length = counted = sampled = 0
        spacing = 1

        def count_chunk() -> None:
            data = "".join(line + "\n" for line in chunk).encode("utf-32-le")
            digest.update(data)
            found = np.bincount(np.frombuffer(data, "<u4"))
            counts[: len(found)] += found
            chunk.clear()

        for line in stream:
            chunk.append(line)
            if line == END:
                documents += 1
                continue
            if lines % spacing == 0:
                sample.append(line)
                sampled += len(line) + 20  # The 20 allows for each line's overhead.
                if sampled > _SAMPLE_CHARACTERS:
                    sample, spacing = sample[::2], 2 * spacing
                    sampled = sum(len(kept) + 20 for kept in sample)
            lines, length = lines + 1, length + len(line)
            if length - counted > _CHUNK_CHARACTERS:
                count_chunk()
                tick(counted := length)
        count_chunk()
        counts[ord("\n")] = 0
        characters = {chr(code): int(counts[code]) for code in np.flatnonzero(counts).tolist()}
        return cls(digest.hexdigest(), documents, lines, characters, sample)
