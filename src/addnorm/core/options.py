"""`Options`: the settings that one method reads. A given setting that no options claim gets a note."""

from dataclasses import dataclass, fields
from typing import Self

from addnorm.core.config import Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    """A subclass declares each setting that it reads as a field, which `Settings` has already validated.

    A method fills in what it decides, such as a learning rate. The user's `Settings` never change.
    """

    seed: int
    time: float | None

    @classmethod
    def names(cls) -> list[str]:
        return [one.name for one in fields(cls)]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(**{name: getattr(settings, name) for name in cls.names()})
