"""The multi-layer perceptron and its three presets."""

# B rows, I input width, O output width

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from addnorm.core.errors import ConfigError, suggestion
from addnorm.core.messages import message
from addnorm.nn.dropout import Dropout


def _pick(kind: str, name: str | None, makers: dict[str, Callable[[], nn.Module]]) -> list[nn.Module]:
    if name is None or name == "none":
        return []
    if name not in makers:
        raise ConfigError(
            message("nn-no-such-layer", kind=kind, name=repr(name), hint=suggestion(name, [*makers, "none"]))
        )
    return [makers[name]()]


def _activation(name: str | None, slope: float) -> list[nn.Module]:
    makers: dict[str, Callable[[], nn.Module]] = {
        "relu": nn.ReLU,
        "leaky_relu": lambda: nn.LeakyReLU(slope),
        "sigmoid": nn.Sigmoid,
        "tanh": nn.Tanh,
        "gelu": nn.GELU,  # The exact form, x * Phi(x).
    }
    return _pick("activation", name, makers)


def _norm(name: str | None, width: int, groups: int) -> list[nn.Module]:
    if name == "group" and (groups < 1 or width % groups or width == groups):
        raise ConfigError(message("nn-groups", width=width, groups=groups))
    makers: dict[str, Callable[[], nn.Module]] = {
        "batch": lambda: nn.BatchNorm1d(width),
        "layer": lambda: nn.LayerNorm(width),
        "group": lambda: nn.GroupNorm(groups, width),
    }
    return _pick("norm", name, makers)


class MLP(nn.Module):
    """Blocks of Linear, norm, activation and dropout, then a Linear output, all in `net`.

    One output is a logit or a number; several are the logits of a softmax. `output_activation="relu"` suits a
    number that cannot be negative.
    """

    def __init__(
        self,
        input_dim: int,
        hidden: Sequence[int],
        output_dim: int = 1,
        *,
        activation: str | None = "relu",
        slope: float = 0.01,
        norm: str | None = None,
        groups: int = 4,
        dropout: float = 0.0,
        output_activation: str | None = None,
    ) -> None:
        super().__init__()
        widths = [input_dim, *hidden]
        if min(*widths, output_dim) < 1:
            raise ConfigError(message("nn-widths", widths=[*widths, output_dim]))
        layers: list[nn.Module] = []
        for width_in, width in pairwise(widths):
            layers += [nn.Linear(width_in, width), *_norm(norm, width, groups), *_activation(activation, slope)]
            if dropout:
                layers.append(Dropout(dropout))
        self.net = nn.Sequential(*layers, nn.Linear(widths[-1], output_dim), *_activation(output_activation, slope))

    def forward(self, x_BI: Tensor) -> Tensor:
        """Return (B, O): each row's logits or number."""
        return self.net(x_BI)


class ClassicMLP(MLP):
    """Two hidden layers of Linear and ReLU."""

    def __init__(
        self, hidden_dim: int = 32, *, input_dim: int = 1, output_dim: int = 1, output_activation: str | None = "relu"
    ) -> None:
        super().__init__(input_dim, [hidden_dim] * 2, output_dim, output_activation=output_activation)


class MLPWithBatchNorm(MLP):
    """Two hidden layers of Linear, BatchNorm and ReLU."""

    def __init__(
        self, hidden_dim: int = 32, *, input_dim: int = 1, output_dim: int = 1, output_activation: str | None = "relu"
    ) -> None:
        super().__init__(input_dim, [hidden_dim] * 2, output_dim, norm="batch", output_activation=output_activation)


class MLPWithBNAndDropout(MLP):
    """Two hidden layers of Linear, BatchNorm, ReLU and dropout."""

    def __init__(
        self,
        hidden_dim: int = 32,
        p_drop: float = 0.2,
        *,
        input_dim: int = 1,
        output_dim: int = 1,
        output_activation: str | None = "relu",
    ) -> None:
        super().__init__(
            input_dim, [hidden_dim] * 2, output_dim, norm="batch", dropout=p_drop, output_activation=output_activation
        )
