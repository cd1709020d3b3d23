"""Running a linear probe's frozen encoders, through the embedding cache."""

# N rows, F features, C classes, D width

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from addnorm.core.arrays import Floats, split_by_tokens
from addnorm.core.progress import progress_bar
from addnorm.data.text.tokenizer import Encoded
from addnorm.methods.neural.passes import require_finite
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.neural.text import tokens_per_pass
from addnorm.methods.probe.embedding_cache import read_vectors, weights_digest, write_vectors
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn.packed import Packed
from addnorm.nn.probe import FrozenEncoder, LinearProbe
from addnorm.train.hardware import Hardware

_MASK_SHARE = 0.35  # The weight of a masked LM's score for a class name, beside a sentence encoder's.


@torch.inference_mode()
def encoder_vectors(encoder: FrozenEncoder, encoded: Encoded) -> Tensor:
    """Return `encoder.read` for every sequence, on the CPU. Each pass is cached at once, so stopping loses little."""
    config, hardware = encoder.bert.config, Hardware(device_of(encoder))
    modules = [encoder.bert.embeddings, encoder.bert.encoder, *filter(None, [encoder.mlm])]
    digest = weights_digest(modules, (config, encoder.masks))
    keys = [
        hashlib.sha256(digest + encoded.ids(row).tobytes() + encoded.segments(row).tobytes()).digest()
        for row in range(len(encoded.lengths))
    ]
    found, lengths = read_vectors(keys), encoded.lengths
    missing = np.array(sorted({key: row for row, key in enumerate(keys) if key not in found}.values()), np.int64)
    if len(missing):
        order, done = missing[np.argsort(lengths[missing], kind="stable")], 0
        with progress_bar("embedding", len(order), "texts") as tick, hardware.kernels():
            for rows in split_by_tokens(order, lengths, tokens_per_pass(config.width, hardware)):
                batch = Packed.of(map(encoded.ids, rows), map(encoded.segments, rows), device=hardware.device)
                vectors = require_finite(encoder.read(batch).cpu().numpy())
                write_vectors(new := {keys[row]: one.tobytes() for row, one in zip(rows, vectors, strict=True)})
                found |= new
                tick(done := done + len(rows))
    flat = np.frombuffer(b"".join(found[key] for key in keys), np.float32)
    return torch.tensor(flat.reshape(len(keys), config.width * (1 + encoder.masks)))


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
