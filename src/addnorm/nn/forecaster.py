"""The network for forecasts: MLPs that all series share, and that correct a classical forecast of each window.

A small network first gives each step an effect, from its calendar and its known inputs. The effects are taken out of
the history, and added to the forecast. One weight thus serves a holiday wherever in a window it falls.
"""

# K members, B windows, W steps of history, H steps ahead, L = W + H, R recent steps, I an MLP's input width
# C calendar features, F features that may be known ahead, P features of the past alone, G features fixed for a series

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from addnorm.nn.dropout import dropout
from addnorm.nn.ensemble import MemberLinear
from addnorm.nn.smoothing import TINY, seasonal_naive, theta, weighted_mean

_EFFECT_WIDTH, _FARTHEST, _PRIOR_STEPS = 32, 4.0, 10


def _standardised(x_BLF: Tensor, window: int) -> Tensor:
    """Return each feature's distance from its mean over the history, in deviations, and 0 where it is NaN."""
    seen_BLF, x_BLF = 1 - x_BLF.isnan().to(x_BLF.dtype), torch.where(x_BLF.isnan(), 0.0, x_BLF)
    centred_BLF = (x_BLF - weighted_mean(x_BLF[:, :window], seen_BLF[:, :window], dim=1)) * seen_BLF
    spread_B1F = weighted_mean(centred_BLF[:, :window] ** 2, seen_BLF[:, :window], dim=1).sqrt()
    return (centred_BLF / (spread_B1F + 0.01)).clamp(-_FARTHEST, _FARTHEST) / 2


class Effects(nn.Module):
    """An MLP that is applied to each step on its own."""

    def __init__(self, calendar: int, ahead: int, fixed: int) -> None:
        super().__init__()
        self.steps = nn.Linear(calendar + 3 * ahead, _EFFECT_WIDTH)
        self.series = nn.Parameter(torch.zeros(fixed, _EFFECT_WIDTH)) if fixed else None
        self.head = nn.Linear(_EFFECT_WIDTH, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, calendar_BLC: Tensor | None, ahead_BLF: Tensor | None, fixed_BG: Tensor, window: int) -> Tensor:
        """Return (B, L)."""
        parts = [] if calendar_BLC is None else [calendar_BLC]
        if ahead_BLF is not None:
            is_unknown_BLF = ahead_BLF.isnan()
            parts += [torch.where(is_unknown_BLF, 0.0, ahead_BLF), _standardised(ahead_BLF, window)]
            parts.append(is_unknown_BLF.to(ahead_BLF.dtype))
        hidden = self.steps(torch.cat(parts, dim=2) if parts[1:] else parts[0])
        hidden = hidden if self.series is None else hidden + (fixed_BG @ self.series)[:, None]
        return self.head(hidden.relu())[..., 0]


class Forecaster(nn.Module):
    """K MLPs, each with its own look-back, that train on their own loss and predict their mean."""

    shares: Tensor  # The weights of the MLPs, of seasonal naive and of the Theta method, which the back-test fits.

    def __init__(
        self,
        *,
        horizon: int,
        season: int,
        window: int,
        look_backs: Sequence[int],
        recent: int,  # The steps of the past-only features that the MLPs read.
        features: Sequence[int],  # C, F, P and G.
        hidden: Sequence[int],
        dropout: float,
        never_negative: bool,
        spread: float,  # The usual deviation of a series over its level, which a short one is taken to have.
    ) -> None:
        super().__init__()
        self.horizon, self.season, self.window, self.look_backs = horizon, season, window, list(look_backs)
        self.dropout, self.never_negative, self.recent = dropout, never_negative, recent
        self.spread = spread
        self.features = calendar, ahead, past, fixed = features
        self.effects = Effects(calendar, ahead, fixed) if calendar + ahead else None
        context = calendar + past * self.recent + fixed + horizon * bool(self.effects)
        widths = [max(look_backs) + horizon + 2 + context, *hidden]
        self.layers = nn.ModuleList(MemberLinear(len(look_backs), *pair) for pair in pairwise(widths))
        self.head = MemberLinear(len(look_backs), widths[-1], horizon)
        nn.init.zeros_(self.head.weight), nn.init.zeros_(self.head.bias)
        self.register_buffer("shares", torch.tensor([1.0, 0.0, 0.0]))

    def _corrections(self, y_BW: Tensor, seen_BW: Tensor, base_BH: Tensor, context: Sequence[Tensor]) -> Tensor:
        """Return (K, B, H): what each member adds to the base. Each sees its look-back, centred and scaled."""
        longest, last = max(self.look_backs), min(*self.look_backs, max(self.season, 4))
        ages_W = torch.arange(longest, 0, -1, device=y_BW.device)
        y_WB, seen_KWB = y_BW[:, -longest:].T, (ages_W <= y_BW.new_tensor(self.look_backs)[:, None])[..., None]
        seen_KWB = seen_KWB * seen_BW[:, -longest:].T
        with torch.no_grad():
            mean_K1B = weighted_mean(y_WB, seen_KWB, dim=1)
            scale_K1B = weighted_mean((y_WB - mean_K1B).abs(), seen_KWB, dim=1) + 1e-3
        centre_B = weighted_mean(y_BW[:, -last:], seen_BW[:, -last:])[:, 0]
        ratio_K1B = centre_B.detach() / scale_K1B
        parts = [(y_WB - centre_B) * (seen_KWB / scale_K1B), (base_BH.T - centre_B) / scale_K1B]
        parts = [part.clamp(-5 * _FARTHEST, 5 * _FARTHEST) for part in parts]
        parts += [(ratio_K1B.abs() + 1).log() * ratio_K1B.sign() / 2, seen_KWB.mean(dim=1, keepdim=True)]
        x_KIB = torch.cat([*parts, *(one.T.expand(len(self.look_backs), -1, -1) for one in context)], dim=1)
        if self.training and self.dropout:
            x_KIB = x_KIB * dropout(torch.ones_like(x_KIB[0]), self.dropout)
        for layer in self.layers:
            x_KIB = layer(x_KIB).relu()
        return (self.head(x_KIB) * scale_K1B).mT

    def _each(self, y_BW: Tensor, seen_BW: Tensor, *inputs: Tensor) -> Tensor:
        """Return (K, B, H): every member's forecast of the scaled values."""
        window, length = self.window, self.window + self.horizon
        calendar_BLC, ahead_BLF, past_BWP = (
            x.unflatten(1, (steps, count)) if count else None
            for x, steps, count in zip(inputs, (length, length, window), self.features, strict=False)
        )
        context, effects_BH = [inputs[3]] * bool(self.features[3]), torch.zeros_like(y_BW[:, :1])
        context += [] if calendar_BLC is None else [calendar_BLC[:, window]]
        context += [] if past_BWP is None else [_standardised(past_BWP, window)[:, -self.recent :].flatten(1) / 2]
        if self.effects is not None:
            effects_BL = self.effects(calendar_BLC, ahead_BLF, inputs[3], window)
            effects_BL = effects_BL - weighted_mean(effects_BL[:, :window], seen_BW)
            # An effect is a share of the level, unless the values hardly vary beside their level.
            spread_B1 = ((y_BW - weighted_mean(y_BW, seen_BW)).abs() * seen_BW).sum(dim=1, keepdim=True)
            spread_B1 = (spread_B1 + _PRIOR_STEPS * self.spread) / (seen_BW.sum(dim=1, keepdim=True) + _PRIOR_STEPS)
            unit_B1 = (8 * spread_B1).clamp(max=1.0)
            y_BW, effects_BH = y_BW - unit_B1 * effects_BL[:, :window] * seen_BW, unit_B1 * effects_BL[:, window:]
            context.append(effects_BL[:, window:])
        base_BH = theta(y_BW, seen_BW, self.season, self.horizon)[0]
        return base_BH + effects_BH + self._corrections(y_BW, seen_BW, base_BH, context)

    def forward(self, history_BW: Tensor, *inputs: Tensor) -> Tensor:
        """Return (K, B, H) in training. Otherwise return (B, 4 H + 2): the blend, its three parts, and two sizes.

        The sizes are the usual one-step error and the mean absolute value. `inputs` are the calendar, the features
        that may be known ahead, those of the past, and the fixed ones, each flattened. NaN is an unknown value.
        """
        seen_BW, y_BW = 1 - history_BW.isnan().to(history_BW.dtype), torch.where(history_BW.isnan(), 0.0, history_BW)
        level_B1 = weighted_mean(y_BW.abs(), seen_BW)
        y_BW = y_BW / torch.where(level_B1 > 0, level_B1, 1.0)
        each_KBH = self._each(y_BW, seen_BW, *inputs)
        if self.training:
            return each_KBH * level_B1
        smoothed_BH, usual_B1 = theta(y_BW, seen_BW, self.season, self.horizon)
        naive_BH = seasonal_naive(y_BW, seen_BW, self.season, self.horizon)
        parts_B3H = torch.stack([each_KBH.mean(dim=0), naive_BH, smoothed_BH], dim=1)
        if self.never_negative:
            parts_B3H = torch.where(y_BW.amin(dim=1)[:, None, None] > -TINY, parts_B3H.clamp(min=0), parts_B3H)
        blend_BH = (parts_B3H * self.shares[:, None]).sum(dim=1)
        return torch.cat([blend_BH, parts_B3H.flatten(1), usual_B1, torch.ones_like(usual_B1)], dim=1) * level_B1
