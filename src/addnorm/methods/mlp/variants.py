"""Members that differ, for `--quality best`: candidates, and greedy selection among them (Caruana et al. 2004).

As in TabPack, all the candidates train at once, as one batched network.
"""

# C candidates, N rows, O outputs

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.messages import translate
from addnorm.core.progress import inform
from addnorm.data.io.table import Rows
from addnorm.methods.mlp.ensemble import EnsembleMethod
from addnorm.methods.mlp.presets import LARGE_TABLE
from addnorm.methods.mlp.spec import EnsembleConfig, Variant
from addnorm.methods.neural.spec import encoded_table
from addnorm.tasks.problem.labelled import LabelledProblem

if TYPE_CHECKING:
    from addnorm.train.run import Run

AnyMethod = TypeVar("AnyMethod", bound=EnsembleMethod)

# The layers to add, the dropout to add, and the factors of the learning rate, the embedding's width and its roughness.
_CHANGES = (
    (0, 0.0, 1.0, 1.0, 1.0),
    (1, 0.0, 1.0, 1.0, 0.3),
    (-1, -0.1, 1.0, 1.0, 0.0),
    (0, 0.2, 0.4, 0.5, 0.0),
    (1, -0.2, 0.4, 1.0, 2.0),
    (1, 0.1, 2.0, 0.5, 2.5),
    (-1, 0.0, 0.25, 1.0, 0.5),
    (1, 0.2, 0.6, 1.0, 0.0),
)
_MOST_DROPOUT = 0.6
_FEWEST_ROWS, _MOST_SCORED_ROWS = 40, 50_000


class Selection(NamedTuple):
    """The out-of-fold outputs of the members that were selected, for some training rows."""

    rows: Rows
    folds: Rows
    outputs: Floats


def candidates(config: EnsembleConfig, given: set[str]) -> list[Variant]:
    """Return variants of an ensemble's usual member, which is the first. A setting among `given` does not vary."""
    return [
        Variant(
            depth=len(config.hidden) + layers * ("hidden" not in given),
            dropout=config.dropout
            if "dropout" in given
            else round(np.clip(config.dropout + more, 0, _MOST_DROPOUT), 2),
            lr=1.0 if "lr" in given else rate,
            embedding=max(1, round(config.embedding * share)),
            roughness=roughness,
        )
        for layers, more, rate, share, roughness in _CHANGES
    ]


def select_greedily(outputs_CNO: Floats, loss: Callable[[Floats], float], count: int) -> list[int]:
    """Return `count` candidates, with repeats: each time the one that most lowers the loss of their mean."""
    chosen, total_NO = list[int](), np.zeros_like(outputs_CNO[0])
    while len(chosen) < count:
        chosen.append(int(np.argmin([loss((total_NO + one_NO) / (len(chosen) + 1)) for one_NO in outputs_CNO])))
        total_NO += outputs_CNO[chosen[-1]]
    return chosen


def _with_members(method: AnyMethod, variants: list[Variant], **changes: Any) -> AnyMethod:
    config = method.spec.config
    hidden = [*config.hidden, config.hidden[-1]][: max(one.depth for one in variants)]
    config = replace(config, members=len(variants), hidden=hidden, variants=variants, **changes)
    return replace(method, network=replace(method.spec, config=config))


def with_selected_members(method: AnyMethod, problem: LabelledProblem, run: Run) -> tuple[AnyMethod, Selection | None]:
    """Cross-fit the candidates, and return the method for an ensemble of those that do best together."""
    from addnorm.methods.neural.runtime import run_network
    from addnorm.nn.ensemble import FOLDS

    config, task, rows = method.spec.config, problem.row_task, problem.train.rows
    if not config.hidden or len(rows) < _FEWEST_ROWS:
        return method, None
    tried = candidates(config, set(problem.settings.given()))
    trial = _with_members(method, [one for one in tried for _ in range(FOLDS)], has_scoring_members=False)
    assert method.preset
    # A fold's member sees two thirds of the rows, and gets as many epochs as a member has by default.
    steps = method.preset.steps * (1 if method.train_rows >= LARGE_TABLE else 2) // 3
    trial = replace(trial, preset=replace(method.preset, steps=steps))
    inform(translate("selecting-members", count=len(tried)))
    folds, state = trial.cross_fitted(problem, run)
    network: Any = state.network
    rows = np.sort(np.random.default_rng(method.options.seed).permutation(rows)[:_MOST_SCORED_ROWS])
    encoded, device = (*encoded_table(problem, method.spec.preprocessor, problem.train), folds), run.hardware.device
    outputs = run_network(network.out_of_fold_by_variant, trial.spec, encoded, rows, device, lambda _: None)
    outputs_CNO = outputs.reshape(len(rows), len(tried), -1).swapaxes(0, 1)
    truth, weights = problem.train.truth[rows], problem.train_weights(rows)

    def loss(mean_NO: Floats) -> float:
        return float(weights @ task.row_losses(task.activate(mean_NO), truth))

    # One member of each kind cannot show what averaging several gains, so selection favours the most regularised kinds.
    # Every second member therefore stays the usual one.
    chosen = run.context.broadcast(select_greedily(outputs_CNO, loss, -(-config.members // 4)))
    half = [member for place in chosen for member in (tried[place], tried[0])]
    selected = _with_members(method, (half * 2)[: config.members])  # One half never trains on the validation rows.
    return selected, Selection(rows, folds[rows], outputs_CNO[chosen].mean(axis=0))
