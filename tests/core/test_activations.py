"""The activations in NumPy, against SciPy's."""

import numpy as np
import pytest
from scipy import special

from addnorm.core import activations

LOGITS = np.random.default_rng(0).normal(size=(500, 7)) * [0, 0.01, 1, 5, 30, 100, 1e6]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("ours", "theirs"), [("sigmoid", "expit"), ("log_sigmoid", "log_expit")])
def test_a_sigmoid_equals_scipys_even_where_exp_overflows(ours, theirs):
    np.testing.assert_allclose(getattr(activations, ours)(LOGITS), getattr(special, theirs)(LOGITS), rtol=1e-14)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_equals_scipys(name, axis):
    np.testing.assert_allclose(getattr(activations, name)(LOGITS, axis), getattr(special, name)(LOGITS, axis), 1e-14)
