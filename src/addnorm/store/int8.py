"""How a model folder stores quantised matrices. Nothing here imports torch.

The module `NAME` has the arrays `int8.NAME.values`, `.scales`, `.factors` and `.bias`. `NAME.weight` is stored beside
them only if it cannot be computed from them, as for a layer that was trained in fp32.
"""

from collections.abc import Mapping

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry

PREFIX, PARTS = "int8.", ("values", "scales", "factors", "bias")


def quantised_parts(weights: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """Return the arrays of each quantised module, by the module's name."""
    found = {}
    for name in dict.fromkeys(key.removeprefix(PREFIX).rpartition(".")[0] for key in weights if key.startswith(PREFIX)):
        found[name] = parts = {part: entry(weights, f"{PREFIX}{name}.{part}") for part in PARTS}
        values, scales, factors, bias = parts.values()
        if values.dtype != np.int8 or values.shape != (scales.size, factors.size) or bias.size not in (0, scales.size):
            raise DamagedFile(message("stored-int8-inconsistent", name=name))
    return found


def _weight(parts: Mapping[str, Array]) -> Array:
    weight = parts["values"].astype(np.float32)
    weight *= parts["scales"][:, None]
    weight *= parts["factors"]
    return weight


def with_float_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Add the fp32 weights that `without_float_weights` left out."""
    missing = {name: parts for name, parts in quantised_parts(weights).items() if f"{name}.weight" not in weights}
    return {**weights, **{f"{name}.weight": _weight(parts) for name, parts in missing.items()}}


def without_float_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Leave out the fp32 weights that the int8 ones give exactly."""
    each = ((f"{name}.weight", parts) for name, parts in quantised_parts(weights).items())
    implied = {name for name, parts in each if name in weights and np.array_equal(weights[name], _weight(parts))}
    return {name: value for name, value in weights.items() if name not in implied}
