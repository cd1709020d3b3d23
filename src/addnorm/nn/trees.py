"""Boosted trees as plain arrays, so that they are stored, run and exported with the network that they are blended with.

Every tree is complete: node n has the children 2n + 1 and 2n + 2, and a shallow leaf is repeated to the last level.
"""

# B rows, T trees, F features, O outputs, E codes for a category, N nodes that split, L = N + 1 leaves

import torch
from torch import Tensor, nn

_LARGEST_EXPONENT = 30.0


def _take(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten().index_select(0, places.flatten()).view(places.shape)


class Forest(nn.Module):
    features: Tensor  # (T, N): what each node compares. The numbers come first, and then each category's codes.
    thresholds: Tensor  # (T, N): a greater value goes to the second child.
    leaves: Tensor  # (T, L)
    outputs: Tensor  # (T, O): 1 for the output that a tree adds to.
    bias: Tensor  # (O,)
    codes: Tensor  # (slots, E): each category as numbers, by target encoding.

    def __init__(self, *, trees: int, depth: int, outputs: int, slots: int, codes: int, log_link: float | None) -> None:
        """`log_link` is as in `Ensemble`."""
        super().__init__()
        self.depth, self.log_link = depth, log_link
        self.register_buffer("features", torch.zeros(trees, 2**depth - 1, dtype=torch.int32))
        shapes = {"thresholds": (trees, 2**depth - 1), "leaves": (trees, 2**depth), "outputs": (trees, outputs)}
        for name, shape in (shapes | {"bias": (outputs,), "codes": (slots, codes)}).items():
            self.register_buffer(name, torch.zeros(shape))

    def sums(self, numbers_BF: Tensor, slots_BC: Tensor) -> Tensor:
        """Return (B, O): the leaves that each row reaches, added up."""
        parts = [numbers_BF] * bool(numbers_BF.shape[1])
        x_FB = torch.cat(
            [*parts, self.codes[slots_BC].flatten(1)] if slots_BC.shape[1] else parts, dim=1
        ).T.contiguous()
        # Flat int32 indices are twice as quick as `gather`. Node n of tree t is at t * N + n.
        (trees, splits), rows = self.features.shape, x_FB.shape[1]
        trees_T, rows_B = (torch.arange(count, dtype=torch.int32, device=x_FB.device) for count in (trees, rows))
        roots_T1, starts = splits * trees_T[:, None], self.features.flatten() * rows
        nodes_TB = roots_T1 + 1 + (x_FB[self.features[:, 0].long()] > self.thresholds[:, :1]).int()
        for _ in range(1, self.depth):
            is_greater_TB = _take(x_FB, _take(starts, nodes_TB) + rows_B) > _take(self.thresholds, nodes_TB)
            nodes_TB = 2 * nodes_TB + (1 - roots_T1) + is_greater_TB.int()
        return _take(self.leaves, nodes_TB + (trees_T[:, None] - splits)).T @ self.outputs + self.bias

    def forward(self, numbers_BF: Tensor, slots_BC: Tensor) -> Tensor:
        sums_BO = self.sums(numbers_BF, slots_BC)
        return (sums_BO.clamp(max=_LARGEST_EXPONENT).exp() - 1) / self.log_link if self.log_link else sums_BO
