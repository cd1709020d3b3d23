import math

import numpy as np
import pytest
import torch
from conftest import make_homes
from scipy.special import erf
from torch import nn

import addnorm
from addnorm import AddnormError
from addnorm.nn import MLP, ClassicMLP, Dropout, MLPWithBatchNorm, MLPWithBNAndDropout

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.3 * x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "none": lambda x: x,
}


def standardised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


NORMS = {
    "none": lambda x: x,
    "batch": lambda x: standardised(x, 0),
    "layer": lambda x: standardised(x, 1),
    "group": lambda x: standardised(x.reshape(len(x), 2, -1), 2).reshape(x.shape),
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_mlp_equals_numpy(activation, norm):
    torch.manual_seed(0)
    mlp = MLP(5, [8, 6], 3, activation=activation, slope=0.3, norm=norm, groups=2).double().requires_grad_(False)
    x = torch.randn(7, 5, dtype=torch.float64)
    *hidden, (weight, bias) = [(m.weight.numpy(), m.bias.numpy()) for m in mlp.net if isinstance(m, nn.Linear)]
    expected = x.numpy()
    for w, b in hidden:
        expected = ACTIVATIONS[activation](NORMS[norm](expected @ w.T + b))
    np.testing.assert_allclose(mlp(x).numpy(), expected @ weight.T + bias, atol=1e-10)


@pytest.mark.parametrize(
    ("preset", "block"),
    [
        (ClassicMLP, [nn.Linear, nn.ReLU]),
        (MLPWithBatchNorm, [nn.Linear, nn.BatchNorm1d, nn.ReLU]),
        (MLPWithBNAndDropout, [nn.Linear, nn.BatchNorm1d, nn.ReLU, Dropout]),
    ],
)
def test_presets_and_what_fit_makes_of_them(preset, block):
    def layers(mlp):
        return [(type(m), getattr(m, "out_features", None), getattr(m, "p", None)) for m in mlp.net]

    assert [type(module) for module in preset().net] == [*block, *block, nn.Linear, nn.ReLU]
    assert [tuple(m.weight.shape) for m in preset().net if isinstance(m, nn.Linear)] == [(32, 1), (32, 32), (1, 32)]
    assert preset(8, input_dim=3, output_dim=2)(torch.randn(5, 3)).shape == (5, 2)
    options = {"preset": preset.__name__, "steps": 1, "verbose": False}
    plain = addnorm.fit(make_homes(40), "price", **options)
    assert layers(plain.network.mlp) == layers(preset(output_activation=None))
    floored = addnorm.fit(make_homes(40), "price", output_activation="relu", hidden=16, **options)
    assert layers(floored.network.mlp) == layers(preset(16))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_is_inverted_and_independent(p):
    torch.manual_seed(0)
    x = torch.ones(401, 503, requires_grad=True)
    y = Dropout(p)(x)
    y.sum().backward()
    dropped = (y == 0).flatten()
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    for lane in range(4):  # Each quarter of a 64-bit draw.
        assert dropped[lane::4].float().mean() == pytest.approx(p, abs=0.01)
    assert (dropped[1:] & dropped[:-1]).float().mean() == pytest.approx(p * p, abs=0.01)
    torch.testing.assert_close(x.grad, y.detach())
    assert torch.equal(Dropout(p).eval()(x), x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"norm": "group", "groups": 4}, "width 6"),
        ({"norm": "x"}, "norm"),
    ],
)
def test_bad_mlp_settings_are_named(options, message):
    with pytest.raises(AddnormError, match=message):
        MLP(3, [6], **options)
