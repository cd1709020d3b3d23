"""Turning logits into probabilities in plain NumPy, with the results of `scipy.special` to the last bit."""

import numpy as np

from addnorm.core.arrays import Array


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits + 0j).real)  # For real numbers, NumPy's rounding would depend on the CPU.


def log_sigmoid(logits: Array) -> Array:
    return -np.logaddexp(0, -logits)


def softmax(logits: Array, axis: int) -> Array:
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def log_softmax(logits: Array, axis: int) -> Array:
    shifted = logits - logits.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
