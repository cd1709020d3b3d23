"""Classes in two levels, such as `售后/退款` or `A##B`: a parent, and a child of it."""

# N rows, C classes, P parents

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Rows

_SEPARATORS = ("##|＃＃", "::", "->|→|[>＞]", "[/／]")  # By priority: the parent of `输入/输出##报错` is `输入/输出`.


def parents_of(classes: Sequence[str]) -> list[str] | None:
    """Return each class's parent, or None unless most classes have two levels and some share a parent.

    A class with no separator is its own parent.
    """
    for separator in _SEPARATORS:
        parts = [re.split(rf"(?<=\S)\s*(?:{separator})\s*(?=\S)", name, maxsplit=1) for name in classes]
        if 2 * sum(len(levels) == 2 for levels in parts) >= len(classes) > 0:
            keys, spellings = category_keys(pl.Series([levels[0] for levels in parts])), dict[str, str]()
            parents = [spellings.setdefault(key, levels[0]) for key, levels in zip(keys, parts, strict=True)]
            are_numbers = all(re.fullmatch(r"[\d/]+", name) for name in classes)  # Fractions or dates.
            return parents if 1 < len(spellings) < len(classes) and not are_numbers else None
    return None


def with_usual_spacing(labels: pl.Series, known: Sequence[str]) -> pl.Series:
    """Spell labels that differ only in the spaces around a separator as a `known` class, or else as most rows do."""
    counts = labels.drop_nulls().alias("label").value_counts().sort("count", "label", descending=[True, False])
    names = pl.Series([*known, *counts["label"]], dtype=pl.String)
    keys, usual = names.str.replace_all(rf"\s*({'|'.join(_SEPARATORS)})\s*", "$1"), dict[str, str]()
    spellings = {name: usual.setdefault(key, name) for name, key in zip(names, keys, strict=True)}
    return labels.replace(spellings | dict(zip(known, known, strict=True)))


@dataclass(frozen=True)
class Tree:
    names: list[str]  # Of the parents.
    parent_C: Rows  # The index of each class's parent.

    @classmethod
    def of(cls, parents: Sequence[str]) -> Self:
        places = {name: place for place, name in enumerate(dict.fromkeys(parents))}
        return cls(list(places), np.array([places[name] for name in parents]))

    @property
    def members(self) -> Floats:
        """(C, P): a 1 for each class and its parent."""
        return np.eye(len(self.names))[self.parent_C]

    def probabilities(self, predictions_NC: Floats) -> Floats:
        return (predictions_NC @ self.members).clip(max=1)

    def of_classes(self, classes_N: Rows) -> Rows:
        """Return the parents of these classes. That of the unknown class -1 is unknown too."""
        return np.append(self.parent_C, -1)[classes_N]

    def within_sure_parents(self, predictions_NC: Floats) -> Floats:
        """Return scores that rank first the children of a parent that is likelier than all the others together."""
        return predictions_NC + (self.probabilities(predictions_NC) > 1 / 2)[:, self.parent_C]
