"""Names and amounts as a reader would say them."""

from collections.abc import Mapping, Sequence
from typing import Any

from addnorm.core.messages import Message, joined, lookup
from addnorm.core.terminal import number

# How the target was written: its `prefix`, its `suffix`, and the `scale` that the latter means.
Unit = Mapping[str, Any]


def metric_name(metric: str) -> Message:
    """Return a metric's name for use inside a sentence."""
    return lookup("metric-name", metric)


def listed_with_and(parts: Sequence[Message]) -> Message:
    return joined("join-and", [joined("join-list", parts[:-1]), parts[-1]]) if parts[1:] else parts[0]


def amount(value: float, unit: Unit | None, digits: int = 2) -> str:
    """Write a value as the target was written. With a multiplier such as 万, it has so many significant digits."""
    if not unit:
        return number(value)
    size = abs(value) / unit["scale"]
    rounded = round(size) if size >= 10**digits else float(f"{size:.{digits}g}")
    text = number(size) if unit["scale"] == 1 else f"{rounded:,.10g}"
    return f"{'-' * (value < 0)}{unit['prefix']}{text}{unit['suffix']}"
