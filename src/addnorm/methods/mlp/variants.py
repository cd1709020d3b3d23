"""Members that differ, for `--quality best`: candidates, and greedy selection among them (Caruana et al. 2004).

As in TabPack (Gorishniy et al. 2026), all the candidates train at once, as one batched network.
"""

# C candidates, N rows, O outputs

from collections.abc import Callable

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.methods.mlp.spec import EnsembleConfig, Variant

# The layers to add, the dropout to add, and the factors of the learning rate, the embedding's width and its roughness.
_CHANGES = (
    (0, 0.0, 1.0, 1.0, 1.0),
    (1, 0.0, 1.0, 1.0, 0.3),
    (-1, -0.1, 1.0, 1.0, 0.0),
    (0, 0.2, 0.4, 0.5, 0.0),
    (1, -0.2, 0.4, 1.0, 2.0),
    (0, 0.2, 2.0, 1.0, 1.0),
    (1, 0.1, 2.0, 0.5, 2.5),
    (-1, 0.0, 0.25, 1.0, 0.5),
    (1, 0.2, 0.6, 1.0, 0.0),
    (0, -0.1, 2.0, 0.5, 0.3),
)
_MOST_DROPOUT = 0.6


def candidates(config: EnsembleConfig, given: set[str]) -> list[Variant]:
    """Return variants of an ensemble's usual member, which is the first. A setting among `given` does not vary."""
    return [
        Variant(
            depth=len(config.hidden) + layers * ("hidden" not in given),
            dropout=config.dropout if "dropout" in given else round(np.clip(config.dropout + more, 0, _MOST_DROPOUT), 2),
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
