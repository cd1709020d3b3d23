"""The `TrainedModel` subclass for each data format."""

from addnorm.model.labelled import LabelledModel
from addnorm.model.language import LanguageModel
from addnorm.model.trained import TrainedModel
from addnorm.model.translation import TranslationModel
from addnorm.tasks.base.task import DataFormat, Task

_CLASSES: dict[DataFormat, type[TrainedModel]] = {
    DataFormat.LABELLED: LabelledModel,
    DataFormat.PAIRS: TranslationModel,
    DataFormat.CORPUS: LanguageModel,
}


def model_class(task: Task) -> type[TrainedModel]:
    return _CLASSES[task.data_format]
