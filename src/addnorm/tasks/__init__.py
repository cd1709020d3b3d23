"""What is predicted (a `Task`) from what (`Inputs`). Only building, collating and the loss import torch."""

from addnorm.tasks.answer import Answer
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.embedding import StateInputs
from addnorm.tasks.ensemble_inputs import EnsembleInputs
from addnorm.tasks.mixed_inputs import MixedInputs
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.regress import Regress
from addnorm.tasks.table_inputs import TableInputs
from addnorm.tasks.tag import Tag
from addnorm.tasks.text_inputs import TextInputs
from addnorm.tasks.window_inputs import WindowInputs

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Regress, Tag, Answer, Multilabel)}
INPUTS: dict[str, type[Inputs]] = {
    inputs.kind: inputs for inputs in (EnsembleInputs, TableInputs, TextInputs, MixedInputs, WindowInputs, StateInputs)
}
