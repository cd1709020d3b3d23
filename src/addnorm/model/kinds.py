"""The `TrainedModel` subclass for each data format."""

from addnorm.methods.pretraining.predictor import LanguageModel
from addnorm.methods.translation.predictor import TranslationModel
from addnorm.model.labelled import LabelledModel
from addnorm.model.trained import TrainedModel
from addnorm.tasks.base.task import DataFormat, Task

_CLASSES: dict[DataFormat, type[TrainedModel]] = {
    DataFormat.LABELLED: LabelledModel,
    DataFormat.PAIRS: TranslationModel,
    DataFormat.CORPUS: LanguageModel,
}


def model_class(task: Task) -> type[TrainedModel]:
    return _CLASSES[task.data_format]
