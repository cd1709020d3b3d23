"""Pre-training on raw text: masked LM and next-sentence prediction."""

from dataclasses import dataclass

from addnorm.tasks.base.task import DataFormat, Head, Task

METRICS = ("mlm_loss", "mlm_accuracy", "mask_accuracy", "nsp_accuracy")  # In display order.


@dataclass(frozen=True, kw_only=True)
class Pretrain(Task):
    name = "pretrain"
    data_format = DataFormat.CORPUS
    headline = "mlm_accuracy"

    heads: tuple[str, ...] = ("mlm", "nsp")

    @property
    def head(self) -> Head:
        return Head(objectives=self.heads)
