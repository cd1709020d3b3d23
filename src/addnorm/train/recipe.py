"""The hyperparameters of the training loop."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A run's hyperparameters. Given the data and the network, they fix the result: the clock plays no part."""

    steps: int
    batch_size: int
    accumulate: int  # Batches per optimiser step (gradient accumulation).
    lr: float
    head_lr: float  # The learning rate of a new head on a pre-trained network.
    weight_decay: float
    warmup: float  # A fraction of the steps.
    clip: float  # The largest gradient norm; 0 for no limit.
    patience: int  # Validations without a new best before stopping; 0 never stops early.
    validate_every: int
    valid_rows: int
    seed: int
    optimizer: str = "adamw"  # Or "muon": Muon for the hidden matrices, and AdamW for the rest.
    lean_order: bool = False  # Whether to shuffle very large datasets without storing a permutation.

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def lr_factor(self, step: int) -> float:
        """Return the learning rate's multiplier: linear warm-up to 1, then linear decay to 0 after the last step."""
        warm = min(round(self.warmup * self.steps), self.steps - 1)
        return (step + 1) / (warm + 1) if step < warm else (self.steps - step) / (self.steps - warm)
