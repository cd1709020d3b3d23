"""Every number that the loop follows."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With the data and the network, a recipe fixes the trained weights: the loop never consults the clock."""

    steps: int
    batch_size: int
    accumulate: int
    lr: float
    head_lr: float  # For a new head on a pre-trained network.
    weight_decay: float
    warmup: float  # As a share of the steps.
    clip: float  # The largest gradient norm; 0 for no limit.
    patience: int  # Validations without a new best before stopping; 0 never stops early.
    validate_every: int
    valid_rows: int
    seed: int
    optimizer: str = "adamw"  # Or "muon", which takes the hidden matrices and leaves the rest to AdamW.
    lean_order: bool = False  # Whether the order of very many rows must take no memory.

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def lr_factor(self, step: int) -> float:
        """A straight line up to 1 over the warm-up, then one down that would reach 0 just after the last step."""
        warm = min(round(self.warmup * self.steps), self.steps - 1)
        return (step + 1) / (warm + 1) if step < warm else (self.steps - step) / (self.steps - warm)
