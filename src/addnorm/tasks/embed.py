"""Embedding: a vector for each text. Nothing trains on this task, which only an exported encoder has."""

from dataclasses import dataclass

from addnorm.tasks.base.task import DataFormat, Task


@dataclass(frozen=True, kw_only=True)
class Embed(Task):
    name = "embed"
    data_format = DataFormat.TEXTS
