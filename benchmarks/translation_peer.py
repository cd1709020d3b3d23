"""The peer of `translation.py`: `torch.nn.Transformer` as most people train it and decode with it.

Shuffled, padded batches; Adam with a warm-up and a linear decay; torch's dropout and label smoothing of 0.1; no cache.
It is given our shape, our vocabularies, tied target embeddings and our search rule.
"""

import math
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from addnorm.methods.translation.subwords import END, START

BATCH, PAD = 64, -100


class Plain(nn.Module):
    def __init__(self, source_vocab, target_vocab, layers, width, heads, inner_width):
        super().__init__()
        self.source, self.target = nn.Embedding(source_vocab, width), nn.Embedding(target_vocab, width)
        nn.init.normal_(self.source.weight, std=width**-0.5)
        nn.init.normal_(self.target.weight, std=width**-0.5)
        self.core = nn.Transformer(width, heads, layers, layers, inner_width, batch_first=True)
        self.output_bias = nn.Parameter(torch.zeros(target_vocab))
        self.dropout = nn.Dropout(0.1)
        angles = torch.arange(1024)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(10000) / width)
        self.waves = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    def embed(self, table, ids):
        return self.dropout(table(ids.clamp(min=0)) * table.embedding_dim**0.5 + self.waves[: ids.shape[1]])

    def encode(self, source):
        return self.core.encoder(self.embed(self.source, source), src_key_padding_mask=source == PAD)

    def decode(self, given, memory, source):
        causal = nn.Transformer.generate_square_subsequent_mask(given.shape[1])
        x = self.embed(self.target, given)
        return self.core.decoder(x, memory, causal, memory_key_padding_mask=source == PAD, tgt_is_causal=True)

    def logits(self, x):
        return F.linear(x, self.target.weight, self.output_bias)

    def loss(self, source, target):
        given = F.pad(target[:, :-1], (1, 0), value=START)
        logits = self.logits(self.decode(given, self.encode(source), source))
        return F.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=PAD, label_smoothing=0.1)


def padded(rows):
    return pad_sequence([torch.as_tensor(row).long() for row in rows], batch_first=True, padding_value=PAD)


def train(model, sources, targets, lr, *, seconds=math.inf, steps=math.inf, batch=BATCH):
    """Train for this long, and return the steps, the real tokens (source and target) and the seconds."""
    optimizer = torch.optim.Adam(model.train().parameters(), betas=(0.9, 0.98), eps=1e-9)
    began, step, tokens = time.perf_counter(), 0, 0
    while True:
        for rows in torch.randperm(len(sources)).split(batch):
            spent = time.perf_counter() - began
            if (done := max(spent / seconds, step / steps)) >= 1:
                return {"steps": step, "tokens": tokens, "seconds": spent}
            optimizer.param_groups[0]["lr"] = lr * min(done / 0.1, (1 - done) / 0.9)
            source, target = (padded([side[row] for row in rows]) for side in (sources, targets))
            optimizer.zero_grad()
            model.loss(source, target).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            step, tokens = step + 1, tokens + int((source != PAD).sum() + (target != PAD).sum())


@torch.inference_mode()
def valid_loss(model, sources, targets):
    parts = [(padded(sources[i : i + BATCH]), padded(targets[i : i + BATCH])) for i in range(0, len(sources), BATCH)]
    total = sum(model.eval().loss(source, target) * (target != PAD).sum() for source, target in parts)
    return float(total) / sum(map(len, targets))


@torch.inference_mode()
def search(model, sources, limits, beam, length_penalty=1.0):
    """The best output for each source of one batch. Every step decodes every prefix again, until all are done."""
    count, source = len(sources), padded(sources)
    memory, source = (x.repeat_interleave(beam, dim=0) for x in (model.eval().encode(source), source))
    given = torch.full((count * beam, 1), START)
    scores = torch.full((count, beam), -math.inf)
    scores[:, 0] = 0
    found, open_rows = [[] for _ in sources], set(range(count))
    while open_rows:
        length = given.shape[1]
        log_p = model.logits(model.decode(given, memory, source)[:, -1]).log_softmax(dim=-1)
        log_p[:, [START] if length > 1 else [START, END]] = -math.inf
        best, index = (scores.view(-1, 1) + log_p).view(count, -1).topk(2 * beam)
        parents, tokens = index // log_p.shape[1] + beam * torch.arange(count)[:, None], index % log_p.shape[1]
        scores, live = best.masked_fill(tokens == END, -math.inf).topk(beam)
        means, ids = (best / length**length_penalty).tolist(), tokens.tolist()
        leaders = (scores[:, 0] / length**length_penalty).tolist()
        for row in sorted(open_rows):
            for rank in range(beam):
                if ids[row][rank] == END or length == limits[row]:
                    found[row].append((means[row][rank], [*given[parents[row, rank], 1:].tolist(), ids[row][rank]]))
            found[row] = sorted(found[row], reverse=True)[:beam]
            if length == limits[row] or (len(found[row]) == beam and found[row][-1][0] >= leaders[row]):
                open_rows.remove(row)
        given = torch.cat([given[parents.gather(1, live).flatten()], tokens.gather(1, live).view(-1, 1)], dim=1)
    return [outputs[0][1] for outputs in found]


def translate(model, sources, limits, beam):
    starts = range(0, len(sources), BATCH)
    return [ids for i in starts for ids in search(model, sources[i : i + BATCH], limits[i : i + BATCH], beam)]
