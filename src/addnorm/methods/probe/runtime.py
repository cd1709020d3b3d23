"""Running a linear probe's frozen encoders, through the embedding cache."""

# N rows, F features, C classes, D width

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from addnorm.core.arrays import Floats, split_by_tokens
from addnorm.core.progress import Tick, progress_bar
from addnorm.core.shapes import BertConfig
from addnorm.data.io.table import Rows
from addnorm.data.text.tokenizer import Encoded
from addnorm.methods.neural.frozen import Frozen, FrozenCache, frozen_encoder, runs_in_int8
from addnorm.methods.neural.passes import require_finite
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.neural.sizing import frozen_seconds
from addnorm.methods.neural.text import tokens_per_pass
from addnorm.methods.probe.embedding_cache import read_vectors, weights_digest, write_vectors
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn.packed import Packed
from addnorm.nn.probe import FrozenEncoder, LinearProbe
from addnorm.store.bases import Base
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.hardware import Hardware

_MASK_SHARE = 0.35  # The weight of a masked LM's score for a class name, beside a sentence encoder's.


def _digest(frozen: Frozen, depth: int) -> bytes:
    encoder, lower = frozen.encoder, frozen.encoder.bert.lowest(depth)
    modules = [lower.embeddings, lower.encoder, *filter(None, [encoder.mlm])]
    return weights_digest(modules, (lower.config, encoder.masks, frozen.fast is not encoder))


@torch.inference_mode()
def depth_vectors(
    frozen: Frozen, encoded: Encoded, rows: Rows, depths: Sequence[int], tick: Tick, kept_depth: int = 0
) -> Tensor:
    """Return (depths, rows, F): `Frozen.vectors`, on the CPU. Each pass is cached at once, so stopping loses little."""
    encoder, digests = frozen.encoder, [_digest(frozen, depth) for depth in depths]
    width, hardware, lengths = encoder.bert.config.width, Hardware(device_of(encoder)), encoded.lengths
    tokens = {row: encoded.ids(row).tobytes() + encoded.segments(row).tobytes() for row in rows.tolist()}
    keys = {row: [hashlib.sha256(digest + own).digest() for digest in digests] for row, own in tokens.items()}
    found, done = read_vectors([key for own in keys.values() for key in own]), 0
    order = rows[np.argsort(lengths[rows], kind="stable")]
    for part in split_by_tokens(order, lengths, tokens_per_pass(width, hardware)):  # The same, whatever is cached.
        if missing := list({tokens[row]: row for row in part if not all(key in found for key in keys[row])}.values()):
            batch = Packed.of(map(encoded.ids, missing), map(encoded.segments, missing), device=hardware.device)
            with hardware.kernels():
                vectors = require_finite(torch.stack(frozen.vectors(batch, depths, kept_depth), dim=1).cpu().numpy())
            each = (zip(keys[row], own, strict=True) for row, own in zip(missing, vectors, strict=True))
            write_vectors(new := {key: vector.tobytes() for own in each for key, vector in own})
            found |= new
        tick(done := done + len(part))
    flat = np.frombuffer(b"".join(found[key] for row in rows for key in keys[row]), np.float32)
    return torch.tensor(flat.reshape(len(rows), len(depths), width * (1 + encoder.masks))).transpose(0, 1)


def encoder_vectors(encoder: FrozenEncoder, encoded: Encoded) -> Tensor:
    """Return `encoder.read` for every sequence."""
    rows, depths = np.arange(len(encoded.lengths)), [encoder.bert.config.layers]
    with progress_bar("embedding", len(rows), "texts") as tick:
        return depth_vectors(Frozen(encoder, FrozenCache()), encoded, rows, depths, tick)[0]


def open_frozen(problem: LabelledProblem, spec: ProbeSpec, base: Base, device: torch.device) -> Frozen:
    """Return the encoder of a spec, with the weights of its base model."""
    int8 = problem.settings.precision == "auto"
    return frozen_encoder(problem, base, spec.config.layers, device, int8=int8, prompt=spec.preprocessor.prompt)


def token_seconds(problem: LabelledProblem, config: BertConfig) -> float:
    """Estimate this CPU's seconds for one token to pass through a frozen encoder."""
    int8 = problem.settings.precision == "auto" and runs_in_int8(config, torch.device("cpu"))
    return frozen_seconds(config, int8=int8)


def new_probe(problem: LabelledProblem, spec: ProbeSpec, bases: Sequence[Base], device: torch.device) -> LinearProbe:
    """Build the network of a spec from its base models. Its head is yet to be fitted."""

    def load(one: ProbeSpec, base: Base) -> FrozenEncoder:
        whole = open_frozen(problem, one, base, device).encoder
        return FrozenEncoder(whole.bert.lowest(one.config.layers), whole.mlm, whole.masks)

    return spec.around(list(map(load, spec.encoders, bases)), problem.task.head).to(device)


def probe_features(network: LinearProbe, encoded: Sequence[Encoded]) -> Floats:
    """Return (N, F): what the probe's head reads."""
    vectors = [encoder_vectors(*both) for both in zip(network.encoders, encoded, strict=True)]
    return network.normalised(torch.cat(vectors, dim=1)).double().numpy()


def feature_blocks(network: LinearProbe) -> list[int]:
    """Return the widths of the kinds of feature: each encoder's sentence vector, and its vectors at the masks."""
    return [one.bert.config.width * count for one in network.encoders for count in (1, one.masks) if count]


def name_directions(network: LinearProbe, spec: ProbeSpec, names: Sequence[str]) -> list[tuple[Floats, float]]:
    """Return each encoder's (F, C) weights that score a text by the class names, with the encoder's share.

    A masked LM scores a name by the mean logit of its tokens at the masks, and any other encoder by the cosine.
    """
    directions, start = [], 0
    for encoder, one in zip(network.encoders, spec.encoders, strict=True):
        tokenizer, width, masks = one.preprocessor.tokenizer, one.config.width, encoder.masks
        weight_FC = np.zeros((network.head.in_features, len(names)))
        own = weight_FC[start : (start := start + width * (1 + masks))].reshape(1 + masks, width, len(names))
        if masks:
            embeddings = encoder.bert.embeddings.tokens.weight
            for place, ids in enumerate(tokenizer.pieces(names)):
                for order, token in enumerate(ids):
                    own[min(1 + order, masks), :, place] += embeddings[token].cpu().numpy() / len(ids)
        else:
            vectors_CD = encoder_vectors(encoder, tokenizer.encode(names, max_length=one.preprocessor.max_length))
            own[0] = torch.nn.functional.normalize(vectors_CD).numpy().T
        directions.append((weight_FC, _MASK_SHARE if masks else 1.0))
    return directions
