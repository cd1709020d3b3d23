"""What is predicted (a `Task`) from what (`Inputs`). Only building, collating and the loss import torch."""

from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.ensemble_inputs import EnsembleInputs
from addnorm.tasks.regress import Regress
from addnorm.tasks.table_inputs import TableInputs
from addnorm.tasks.text_inputs import TextInputs

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Regress)}
INPUTS: dict[str, type[Inputs]] = {inputs.kind: inputs for inputs in (EnsembleInputs, TableInputs, TextInputs)}
