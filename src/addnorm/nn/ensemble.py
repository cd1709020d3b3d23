"""The default network for a table: an ensemble of MLPs, each with its own column embeddings, run as one batch.

Rows are the last axis throughout, so that every copy moves long contiguous blocks of memory.
"""

# K members, B rows, I input width, O output width, D embedding width
# N numeric features, T ramps per feature, C category columns, V exact-value columns, L n-grams per cell,
# F = D times the columns

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.nn.dropout import dropout
from addnorm.nn.table import mask_categories
from addnorm.nn.trees import Forest

_FAR_DOWN, _LARGEST_EXPONENT = -1e30, 30.0
_NGRAM_DROPOUT = 0.3
FOLDS = 4  # In cross-fitting, member k never trains on the rows of fold k % FOLDS.
_SPREAD = 0.3  # The initial standard deviation of an embedding.
_WAVES = 10  # The standard deviation of a numeric embedding's initial frequency, in cycles over its knots.


def scoring_members(members: int) -> int:
    return max(1, members // 4)


class MemberLinear(nn.Linear):
    """K independent linear layers, stacked in one weight and computed by one batched matmul."""

    def __init__(self, members: int, width_in: int, width_out: int) -> None:
        super().__init__(width_in, members * width_out)
        self.stacked = members  # Muon reads this, to orthogonalise each member's matrix separately.

    def forward(self, x_KIB: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        """Return (K, O, B), with the weights scaled by `gain`. Member k sees only x_KIB[k]."""
        weight_KOI = self.weight.view(self.stacked, -1, self.in_features)
        return torch.baddbmm(self.bias.view(self.stacked, -1, 1), weight_KOI * gain, x_KIB)


class PiecewiseLinear(nn.Module):
    """Embeds each number by a learnt piecewise-linear function that bends at the knots (Gorishniy et al. 2022).

    The function is a weighted sum of the number itself and of ramps, one between each two adjacent knots.
    """

    middle: Tensor
    slope: Tensor

    def __init__(self, features: int, ramps: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(features, width, ramps + 1))
        self.register_buffer("middle", torch.zeros(features, ramps + 1, 1))
        self.register_buffer("slope", torch.zeros(features, ramps + 1, 1))

    @torch.no_grad()
    def set_knots(self, knots: Sequence[Tensor], roughness: Tensor | float) -> None:
        """Set each feature's ascending knots, and initialise its functions as a slope + a random walk + a cosine.

        `roughness` is the amplitude of every cosine, or else (D, 1).
        """
        for weight_DT, middle_T1, slope_T1, at in zip(self.weight, self.middle, self.slope, knots, strict=True):
            if ramps := len(at) - 1:
                middle_T1[:ramps, 0], slope_T1[:ramps, 0] = (at[1:] + at[:-1]) / 2, 1 / at.diff()
                lines = len(weight_DT)
                turns = _WAVES * torch.randn(lines, 1) * torch.linspace(0, 1, ramps + 1) + torch.rand(lines, 1)
                wave = roughness * 2**0.5 * torch.cos(2 * torch.pi * turns)
                weight_DT[:, :ramps] = wave.diff() + _SPREAD * torch.randn(lines, ramps) / ramps**0.5
                weight_DT[:, -1].normal_(std=_SPREAD)

    def forward(self, x_BN: Tensor) -> Tensor:
        """Return (N, D, B): each number's embedding."""
        x_NB = x_BN.T.contiguous()
        ramps_NTB = (x_NB[:, None] - self.middle).mul_(self.slope).clamp_(-0.5, 0.5)
        ramps_NTB[:, -1] = x_NB
        return torch.bmm(self.weight, ramps_NTB)


class Slots(nn.Embedding):
    """One embedding table for several category columns. Row c, for c < C, embeds column c's unknown categories."""

    def __init__(self, slots: int, width: int, spread: float) -> None:
        super().__init__(slots, width)
        nn.init.normal_(self.weight, std=spread)

    def forward(self, slots_BC: Tensor) -> Tensor:
        """Return (C, D, B): each category's embedding."""
        return super().forward((mask_categories(slots_BC) if self.training else slots_BC).T).mT


class Bags(nn.Embedding):
    """Embeds a string as the sum of its n-grams' embeddings, over the root of their number. Slot 0 is padding."""

    def __init__(self, slots: int, width: int, lengths: Sequence[int]) -> None:
        super().__init__(slots, width)
        nn.init.zeros_(self.weight)
        self.lengths = list(lengths)

    def forward(self, slots_BL: Tensor) -> Tensor:
        """Return (strings, D, B). Each string column takes its own run of the L slots."""
        bags = []
        for own_BL in slots_BL.split(self.lengths, dim=1):
            shares_BL = (own_BL > 0).to(self.weight.dtype)
            shares_BL = dropout(shares_BL, _NGRAM_DROPOUT * self.training) / shares_BL.sum(1, True).clamp(min=1).sqrt()
            bags.append(torch.bmm(shares_BL[:, None], super().forward(own_BL))[:, 0].T)
        return torch.stack(bags).to(self.weight.dtype)


class Ensemble(nn.Module):
    """K MLPs that each train on their own loss, and predict their mean output times `confidence`."""

    confidence: Tensor  # An inverse temperature, which validation fits.
    muon_rounds = 3  # Newton-Schulz iterations. Here 3 are as good as 5, which would take a third of a step.

    def __init__(
        self,
        *,
        columns: tuple[int, int, int],  # N, C and V.
        slots: tuple[int, int],  # The embedding table sizes for the categories and for the exact values.
        outputs: int,
        output_activation: str,
        members: int,
        ramps: int,
        embedding: int,
        hidden: Sequence[int],
        dropout: float,
        ngram_slots: int = 1,
        bag_lengths: Sequence[int] = (),  # The n-grams per cell of each string column.
        scaled_skip: bool = False,  # Whether each column has a learnt scale, and a linear path to the output.
        log_link: float | None = None,  # If set, the output is expm1(x) over this: the target's std over its mean.
        limits: Sequence[float] | None = None,  # The lowest and the highest prediction.
        has_scoring_members: bool = False,  # Whether the first `scoring_members(members)` only serve validation.
        variants: Sequence[
            Mapping[str, Any]
        ] = (),  # Each member's `depth`, `dropout`, `lr` and `embedding`, if they differ.
    ) -> None:
        super().__init__()
        self.variants, self.trees_weight = variants, 0.0
        self.trees: Forest | None = None  # Added after training, by `add_trees`.
        self.members, self.dropout, self.never_negative = members, dropout, output_activation == "relu"
        self.first_predicting = scoring_members(members) * has_scoring_members
        self.log_link, self.limits, self.exact_columns = log_link, limits, columns[2]
        self.lr_factors = {"numbers": 1.0, "categories": 0.3, "values": 1.0, "layers": 1.0, "head": 1.0}
        # The columns' scales learn quickly, so that weak columns fade within a short run.
        self.lr_factors |= {"bags": 1.0, "scales": 8.0, "skip": 0.3}
        widths = [embedding * (count := sum(columns) + len(bag_lengths)), *hidden]
        self.numbers = PiecewiseLinear(columns[0], ramps, embedding * members)
        self.categories = Slots(slots[0], embedding * members, _SPREAD)
        self.values = Slots(slots[1], embedding * members, 0.0)
        self.bags = Bags(ngram_slots, embedding * members, bag_lengths) if bag_lengths else None
        self.scales = nn.Parameter(torch.ones(members * count)) if scaled_skip else None
        self.skip = nn.Parameter(torch.zeros(members, outputs, widths[0])) if scaled_skip else None
        self.layers = nn.ModuleList(MemberLinear(members, *pair) for pair in pairwise(widths))
        self.head = MemberLinear(members, widths[-1], outputs)
        self.register_buffer("confidence", torch.ones(()))

    def add_trees(self, trees: Forest, weight: float) -> None:
        self.trees, self.trees_weight = trees, weight

    def _by_member(self, name: str, like: Tensor) -> Tensor:
        """Return (K, 1, 1): one entry of every variant."""
        return like.new_tensor([variant[name] for variant in self.variants]).view(-1, 1, 1)

    @torch.no_grad()
    def divide_by_rates(self) -> None:
        """Divide new weights by their member's `lr`. As `each` multiplies them by it, they learn that much faster."""
        rates_K11 = self._by_member("lr", self.head.weight)
        for layer in (*self.layers, self.head):
            layer.weight.view(self.members, -1, layer.in_features).div_(rates_K11)
        self.numbers.weight.unflatten(1, (-1, self.members)).div_(rates_K11[:, 0])
        self.categories.weight.unflatten(1, (-1, self.members)).div_(rates_K11[:, 0, 0])

    def _varied(self, inputs_KFB: Tensor, gain_K1F: Tensor, embedding: int) -> tuple[Tensor, Tensor]:
        """Return the (K, O, B) outputs of members that differ, and the gain of each of their inputs."""
        depths, dropouts, rates, widths = (
            self._by_member(name, gain_K1F) for name in ("depth", "dropout", "lr", "embedding")
        )
        gain_K1F = gain_K1F * rates * (torch.arange(gain_K1F.shape[2], device=widths.device) % embedding < widths)
        x_KFB = self.layers[0](inputs_KFB, gain_K1F * rates).relu()
        if self.training:
            x_KFB = x_KFB * ((torch.rand(x_KFB.shape[1:], device=x_KFB.device) >= dropouts) / (1 - dropouts))
        for place, layer in enumerate(self.layers[1:], 1):  # A shallower member passes a layer by.
            is_whole = all(variant["depth"] > place for variant in self.variants)
            deeper_KFB = layer(x_KFB, rates).relu()
            x_KFB = deeper_KFB if is_whole else torch.where(depths > place, deeper_KFB, x_KFB)
        return self.head(x_KFB, rates), gain_K1F

    def _alike(self, x_KFB: Tensor, gain: Tensor | float) -> Tensor:
        """Return the (K, O, B) outputs of members that differ only in their weights."""
        for layer in self.layers:
            x_KFB, gain = layer(x_KFB, gain), 1.0
            if self.training and self.dropout and layer is self.layers[0]:
                # Fused dropout: the ReLU zeroes the units made very negative here, and the next layer rescales.
                x_KFB += (torch.rand(x_KFB.shape[1:], device=x_KFB.device) < self.dropout) * _FAR_DOWN
                gain = 1 / (1 - self.dropout)
            x_KFB = x_KFB.relu_()
        return self.head(x_KFB, gain)

    def each(self, numbers_BN: Tensor, slots_BC: Tensor, values_BV: Tensor) -> Tensor:
        """Return (K, B, O): every member's outputs."""
        values_BV, ngrams_BL = values_BV[:, : self.exact_columns], values_BV[:, self.exact_columns :]
        embeddings = self.numbers, self.categories, self.values, self.bags
        parts = zip(embeddings, (numbers_BN, slots_BC, values_BV, ngrams_BL), strict=True)
        embedded = [embed(columns) for embed, columns in parts if embed is not None and columns.shape[1]]
        joined = torch.cat(embedded) if embedded[1:] else embedded[0]
        inputs_KFB, width = (
            joined.reshape(-1, self.members, numbers_BN.shape[0]).transpose(0, 1),
            joined.shape[1] // self.members,
        )
        gain: Any = 1.0
        if self.scales is not None:  # Scaling the weights that read a column is quicker than scaling its cells.
            gain = self.scales.view(self.members, -1, 1).expand(-1, -1, width).flatten(1)[:, None]
        outputs_KOB, gain = (
            self._varied(inputs_KFB, gain, width) if self.variants else (self._alike(inputs_KFB, gain), gain)
        )
        outputs_KBO = outputs_KOB.mT
        if self.skip is not None:
            outputs_KBO = outputs_KBO + torch.bmm(self.skip * gain, inputs_KFB).mT
        if self.log_link:
            exponent_KBO = outputs_KBO.to(self.confidence.dtype) * min(1.0, self.log_link)
            outputs_KBO = (exponent_KBO.clamp(max=_LARGEST_EXPONENT).exp() - 1) / self.log_link
        if self.limits and not self.training:
            outputs_KBO = outputs_KBO.clamp(*self.limits)
        return outputs_KBO.relu() if self.never_negative else outputs_KBO

    def out_of_fold(self, numbers_BN: Tensor, slots_BC: Tensor, values_BV: Tensor, folds_B: Tensor) -> Tensor:
        """Return (B, O) from the members that left out each row's fold, or from all members where the fold is -1."""
        outputs_KBO = self.each(numbers_BN, slots_BC, values_BV)
        folds_K1 = torch.arange(self.members, device=folds_B.device)[:, None] % FOLDS
        asked_KB1 = ((folds_K1 == folds_B) | (folds_B < 0))[..., None]
        return (outputs_KBO * asked_KB1).sum(dim=0) / asked_KB1.sum(dim=0) * self.confidence

    def out_of_fold_by_variant(
        self, numbers_BN: Tensor, slots_BC: Tensor, values_BV: Tensor, folds_B: Tensor
    ) -> Tensor:
        """Return (B, K / FOLDS * O): of each run of `FOLDS` members, the outputs of the one that left the row out."""
        outputs_FBVO = self.each(numbers_BN, slots_BC, values_BV).unflatten(0, (-1, FOLDS)).permute(1, 2, 0, 3)
        return outputs_FBVO[folds_B, torch.arange(len(folds_B), device=folds_B.device)].flatten(1) * self.confidence

    def blend(self, outputs_KBO: Tensor, numbers_BN: Tensor, slots_BC: Tensor) -> Tensor:
        """Return (B, O): the mean of these members' outputs, blended with those of any trees."""
        mean_BO = outputs_KBO.mean(dim=0) * self.confidence
        if self.trees is None:
            return mean_BO
        trees_BO = self.trees(numbers_BN, slots_BC)
        trees_BO = trees_BO.clamp(*self.limits) if self.limits else trees_BO.relu() if self.never_negative else trees_BO
        return mean_BO + self.trees_weight * (trees_BO - mean_BO)

    def forward(self, numbers_BN: Tensor, slots_BC: Tensor, values_BV: Tensor) -> Tensor:
        """Return (K, B, O) in training, and otherwise (B, O)."""
        outputs_KBO = self.each(numbers_BN, slots_BC, values_BV)
        return outputs_KBO if self.training else self.blend(outputs_KBO[self.first_predicting :], numbers_BN, slots_BC)
