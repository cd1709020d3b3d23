"""Solving for a linear probe's head. Every labelled row trains it, and cross-validation scores it."""

from typing import NamedTuple

import numpy as np
import torch

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows
from addnorm.methods.blending import best_weights
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.probe.fitting import ProbeFitter, Sources, Standardiser, first_within_error, name_weights
from addnorm.methods.probe.problem import FewLabelProblem
from addnorm.methods.probe.runtime import feature_blocks, name_directions, probe_features
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn.probe import LinearProbe

# N labelled rows, F features, C classes, O outputs

_LEAST_SCALE = 0.1  # Unlucky folds may make the probabilities flat, but must not erase their order.


def _as_outputs(problem: FewLabelProblem, per_class: Floats) -> Floats:
    """Turn a column for each class into the network's outputs, where two classes share one logit."""
    return np.diff(per_class, axis=1) if problem.task.head.outputs < per_class.shape[1] else per_class


def _cross_validate(problem: FewLabelProblem, fitter: ProbeFitter, folds_N: Rows) -> tuple[Sources, float, Floats]:
    """Return the sources to use, the inverse temperature, and the out-of-fold outputs.

    The class names and the unlabelled rows are each kept unless the labels show that they do harm.
    """
    prior_O, targets, tried = problem.prior, problem.targets, []
    for sources in fitter.choices[: 1 if problem.lacks_a_class else None]:
        scores_NO = _as_outputs(problem, fitter.out_of_fold(folds_N, sources))
        scale = max(_LEAST_SCALE, *best_weights(targets, prior_O, [prior_O + scores_NO]))
        tried.append((sources, scale, prior_O + scale * scores_NO))
    return tried[first_within_error([targets.losses(outputs) for *_, outputs in tried])]


class Solution(NamedTuple):
    sources: Sources
    out_of_fold: Floats | None  # The outputs for the labelled rows. None if they are too few to score.
    held_out: Floats | None  # The outputs for the validation rows: the same, unless those have a file of their own.


def solve(problem: FewLabelProblem, spec: ProbeSpec, network: LinearProbe) -> Solution:
    """Fit the network's head in place."""
    inputs, folds = spec.preprocessor, problem.scoring_folds
    labelled = probe_features(network, encoded_table(problem, inputs, problem.train))
    unlabelled = probe_features(network, problem.encoded_unlabelled(inputs))
    scaler = Standardiser.fit(every_row := np.vstack([labelled, unlabelled]), feature_blocks(network))
    names = None
    if problem.names:
        names = name_weights(name_directions(network, spec, problem.names), scaler, scaler(every_row))
    fitter = ProbeFitter(scaler(labelled), problem.marks, scaler(unlabelled), names)
    sources, scale, outputs = (
        (fitter.choices[0], 1.0, None) if folds is None else _cross_validate(problem, fitter, folds)
    )

    weight_FO, bias_O = scaler.folded(scale * _as_outputs(problem, fitter.fit(problem.train.rows, sources)))
    bias_O = bias_O + problem.prior
    network.head.load_state_dict({"weight": torch.tensor(weight_FO.T), "bias": torch.tensor(bias_O)})
    if problem.is_one_table:
        return Solution(sources, outputs, outputs)
    features = probe_features(network, encoded_table(problem, inputs, problem.valid))
    return Solution(sources, outputs, (features @ weight_FO + bias_O)[problem.valid.rows])
