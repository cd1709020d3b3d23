"""The input side of a model: preprocessors, network specs and encoded datasets. Importable without torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from addnorm.arrays import Array
from addnorm.inputs.base import NetworkSpec
from addnorm.inputs.cascade import Cascade
from addnorm.inputs.conformal import Conformal
from addnorm.inputs.embedding import EncoderSpec
from addnorm.inputs.ensemble import EnsembleSpec
from addnorm.inputs.mixed import MixedSpec
from addnorm.inputs.mlp import MlpSpec
from addnorm.inputs.pretraining import PretrainingSpec
from addnorm.inputs.probe import ProbeSpec
from addnorm.inputs.reference import Reference
from addnorm.inputs.seq2seq import Seq2SeqSpec
from addnorm.inputs.text import TextSpec
from addnorm.inputs.tokens import text_columns
from addnorm.inputs.windows import TaggerSpec
from addnorm.stored import DamagedFile, entry

SPECS: dict[str, type[NetworkSpec]] = {
    spec.kind: spec
    for spec in (
        *(EnsembleSpec, MlpSpec, TextSpec, MixedSpec, ProbeSpec),
        *(TaggerSpec, EncoderSpec, Seq2SeqSpec, PretrainingSpec),
    )
}


def stored_spec(saved: Mapping[str, Any], tokenizers: Mapping[str, str], ngrams: Mapping[str, Array]) -> NetworkSpec:
    """Rebuild a spec from the `inputs` entry of a manifest or a plan, its tokenizer files and its n-gram arrays."""
    inputs = entry(saved, "inputs", dict)
    if (kind := entry(inputs, "kind", str)) not in SPECS:
        raise DamagedFile(f"no network is of the kind {kind!r}")
    spec = SPECS[kind].from_json(inputs, tokenizers)
    spec = replace(spec, conformal=entry(inputs, "conformal", Conformal, None))
    spec = replace(spec, reference=entry(inputs, "reference", Reference, None))
    if "cascade" not in inputs:
        return spec
    columns = text_columns(spec.preprocessor.columns)
    return replace(spec, cascade=Cascade.from_stored(inputs["cascade"], ngrams, columns))
