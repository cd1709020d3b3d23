"""The scaler of numeric features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

CLIP = 8.0  # Scaled features are clipped to this magnitude.


@dataclass(frozen=True)
class Scaler:
    """A robust scaler: asinh of the distance from the median in interquartile ranges, so outliers squeeze no value."""

    centre: float
    scale: float  # 0 if constant in training: the output is then 0, as the network has never seen a change.

    @classmethod
    def fit(cls, values: NDArray[np.float64]) -> Self:
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(0.0, 0.0)
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
        others = np.abs(values[values != centre] - centre)  # For columns that are mostly one value.
        return cls(centre, high - low or (float(np.median(others)) if len(others) else 0.0))

    def __call__(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            scaled = np.arcsinh((values - self.centre) / (self.scale or np.inf))
        return np.nan_to_num(scaled).clip(-CLIP, CLIP).astype(np.float32)
