"""Two classical forecasts of a batch of windows, with nothing to learn. They are tensor code, so a graph can hold them.

A window's length is a whole number of seasons, and its values are scaled to a size of about 1.
`seen_BW` is 1 where a value is known, and elsewhere the value is 0.
"""

# B windows, W steps of history, H steps ahead, M steps in a season, A smoothing rates

import torch
from torch import Tensor

_RATES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.95)
_LEAST_EXPONENT = -60.0  # Smaller weights would be denormal numbers, which are slow.
_LEAST_FACTOR = 1e-3
_HALF_LIFE = 5  # A value that is so many seasons old counts half in the seasonal pattern.
_MOST_SMOOTHED = 128  # Steps. The work of smoothing grows with their square.
TINY = 1e-6  # Small beside the values, which are of the order of 1.


def weighted_mean(values: Tensor, weights: Tensor, dim: int = -1) -> Tensor:
    """Return the means along an axis, which stays with the size 1. Without any weight, the mean is 0."""
    return (values * weights).sum(dim, keepdim=True) / weights.sum(dim, keepdim=True).clamp(min=TINY)


def _repeated(by_phase_BM: Tensor, steps: int) -> Tensor:
    return by_phase_BM[:, torch.arange(steps, device=by_phase_BM.device) % by_phase_BM.shape[1]]


def seasonal_naive(y_BW: Tensor, seen_BW: Tensor, season: int, horizon: int) -> Tensor:
    """Return (B, H): the latest value at the same point of the season, or else the latest of all."""
    places_BW = seen_BW * torch.arange(1, y_BW.shape[1] + 1, device=y_BW.device)
    latest_BM = places_BW.unflatten(1, (-1, season)).amax(dim=1)
    latest_BM = torch.where(latest_BM > 0, latest_BM, places_BW.amax(dim=1, keepdim=True))
    return _repeated(y_BW.gather(1, (latest_BM - 1).clamp(min=0).long()), horizon)


def _seasonal_indices(y_BW: Tensor, seen_BW: Tensor, season: int, is_ratio_B1: Tensor) -> Tensor:
    """Return (B, M): the mean departures from a moving average, shrunk by the share of them that is noise."""
    steps_W = torch.arange(y_BW.shape[1], device=y_BW.device, dtype=y_BW.dtype)
    average_WW = ((season + 1) / 2 - (steps_W[:, None] - steps_W).abs()).clamp(0, 1) / season
    covered_BW = seen_BW @ average_WW
    trend_BW = y_BW @ average_WW / covered_BW.clamp(min=TINY)
    departures_BW = (y_BW - trend_BW) / torch.where(is_ratio_B1, trend_BW.clamp(min=TINY), 1.0)
    weights_BW = seen_BW * covered_BW**2 * 0.5 ** ((len(steps_W) - steps_W) / (season * _HALF_LIFE))
    departures, weights = (x.unflatten(1, (-1, season)) for x in (departures_BW, weights_BW))
    means = weighted_mean(departures, weights, dim=1)
    freedom_B1 = (seen_BW.unflatten(1, (-1, season)).sum(dim=1) - 1).clamp(min=0).sum(dim=1, keepdim=True)
    noise_B1 = (weights * (departures - means) ** 2).flatten(1).sum(dim=1, keepdim=True) / freedom_B1.clamp(min=1)
    signal_B1 = (weights * means**2).flatten(1).sum(dim=1, keepdim=True) / (season - 1)
    kept_B1 = (1 - noise_B1 / signal_B1.clamp(min=TINY**2)).clamp(min=0) * (freedom_B1 >= season / 2)
    return means[:, 0] * kept_B1.detach()


def _smoothing_weights(x_BW: Tensor, seen_BW: Tensor, lead: int) -> tuple[Tensor, Tensor]:
    """Return each value's (B, W) weight in the last level of exponential smoothing, and the (B, 1) usual error.

    Each smoothing rate counts by how well it forecasts the window `lead` steps ahead. Choosing only the best one would
    let a rounding make the forecast jump. `seen_BW` may weigh the values.
    """
    steps_W = torch.arange(x_BW.shape[1], device=x_BW.device)
    rates_A1, ages_W1W = x_BW.new_tensor(_RATES)[:, None], (steps_W - steps_W[:, None])[:, None]
    decay_WAW = (ages_W1W * (1 - rates_A1).log()).clamp(_LEAST_EXPONENT, 0.0).exp() * (ages_W1W >= 0)
    sums_BAW, counts_BAW = (
        (x @ decay_WAW.flatten(1)).unflatten(1, (len(_RATES), -1)) for x in (x_BW * seen_BW, seen_BW)
    )
    counts_BAW = counts_BAW.clamp(min=1e-30)
    scored_BW = seen_BW[:, lead:] * (seen_BW.cumsum(dim=1)[:, :-lead] > 0)
    misses_BAW = (x_BW[:, None, lead:] - (sums_BAW / counts_BAW)[..., :-lead]) * scored_BW[:, None]
    count_B1 = scored_BW.sum(dim=1, keepdim=True)
    errors_BA = (misses_BAW**2).sum(dim=2) / count_B1.clamp(min=1)
    shares_BA = (-count_B1 / 2 * errors_BA.clamp(min=TINY**2).log()).softmax(dim=1)
    weights_BW = (shares_BA / counts_BAW[..., -1]) @ decay_WAW[..., -1].T * seen_BW
    return weights_BW, weighted_mean(misses_BAW.abs().sum(dim=2), shares_BA) / count_B1.clamp(min=1)


def theta(y_BW: Tensor, seen_BW: Tensor, season: int, horizon: int) -> tuple[Tensor, Tensor]:
    """Return the (B, H) forecast of the Theta method (Assimakopoulos and Nikolopoulos 2000), and (B, 1) usual errors.

    That is exponential smoothing of the seasonally adjusted values, plus half of their linear trend. Seasons are
    factors if all of a window's values are positive, and otherwise terms.
    """
    width, steps_W = y_BW.shape[1], torch.arange(y_BW.shape[1], device=y_BW.device, dtype=y_BW.dtype)
    factors_BM, terms_BM = torch.ones_like(y_BW[:, :1]), torch.zeros_like(y_BW[:, :1])
    if season > 1:
        is_ratio_B1 = (y_BW + 1 - seen_BW).amin(dim=1, keepdim=True) > _LEAST_FACTOR
        indices_BM = _seasonal_indices(y_BW, seen_BW, season, is_ratio_B1)
        factors_BM, terms_BM = (1 + indices_BM * is_ratio_B1).clamp(min=_LEAST_FACTOR), indices_BM * ~is_ratio_B1
    x_BW = seen_BW * (y_BW - _repeated(terms_BM, width)) / _repeated(factors_BM, width)

    seen_BW = seen_BW * _repeated(factors_BM, width).detach()  # A value that was divided by little is mostly noise.
    latest, lead = slice(-min(width, _MOST_SMOOTHED), None), max(1, min(horizon, width, _MOST_SMOOTHED) // 4)
    weights, usual_B1 = _smoothing_weights(x_BW[:, latest].detach(), seen_BW[:, latest], lead)
    weights_BW = torch.cat([TINY * seen_BW[:, : width - weights.shape[1]], weights], dim=1)
    level_B1, then_B1 = weighted_mean(x_BW, weights_BW), weighted_mean(steps_W, weights_BW)
    times_BW = steps_W - weighted_mean(steps_W, seen_BW)
    slope_B1 = weighted_mean(times_BW * x_BW, seen_BW) / weighted_mean(times_BW**2, seen_BW).clamp(min=1)
    ahead_BH = level_B1 + slope_B1 / 2 * (width - then_B1 + torch.arange(horizon, device=y_BW.device))
    return ahead_BH * _repeated(factors_BM, horizon) + _repeated(terms_BM, horizon), usual_B1
