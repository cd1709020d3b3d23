"""Building the network of a linear head, around the frozen encoders that it reads."""

from collections.abc import Sequence
from typing import Any, cast

import torch

from addnorm.methods.finetune.predictor import FineTunedPredictor
from addnorm.methods.ladder.head import Candidate, SolvedHead, head_spec
from addnorm.methods.neural.runtime import TorchForward
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.probe.predictor import ProbePredictor
from addnorm.methods.probe.runtime import new_probe, open_frozen
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn import Backbone
from addnorm.store.pretrained import new_pooler
from addnorm.tasks.problem.labelled import LabelledProblem


def plain_pooler(bert: Backbone) -> Backbone:
    """Return the encoder with a pooler that passes on its sentence vectors, but for the family's own activation."""
    device = bert.embeddings.tokens.weight.device
    new_pooler(bert.pooler, is_identity=True)
    return bert.to(device).requires_grad_(False)


def head_predictor(
    problem: LabelledProblem, candidates: Sequence[Candidate], head: SolvedHead, device: torch.device
) -> TextPredictor:
    """Return the head's model. With one encoder it has the form of a fine-tuned one, and can be used as such."""
    spec, task = head_spec(candidates, head.layers), problem.task
    kind: type[TextPredictor] = ProbePredictor if head.layers[1:] else FineTunedPredictor
    if head.layers[1:]:
        network: Any = new_probe(problem, cast(ProbeSpec, spec), [one.base for one in candidates], device)
    else:
        frozen = open_frozen(problem, candidates[0].spec.with_layers(head.layers[0]), candidates[0].base, device)
        network = spec.add_head(plain_pooler(frozen.encoder.bert.lowest(head.layers[0])), task.head).to(device)
    network.head.load_state_dict({"weight": torch.tensor(head.weight.T), "bias": torch.tensor(head.bias)})
    return kind(task=task, spec=spec, forward=TorchForward(network.eval(), spec))
