"""The input side of a model: preprocessors, network specs and encoded datasets. Importable without torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from addnorm.analysis.conformal import Conformal
from addnorm.analysis.reference import Reference
from addnorm.core.arrays import Array
from addnorm.core.stored import DamagedFile, entry
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.finetune.windows import TaggerSpec
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.mlp.ensemble import EnsembleSpec
from addnorm.methods.mlp.plain import MlpSpec
from addnorm.methods.neural.embedding import EncoderSpec
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.methods.translation.spec import Seq2SeqSpec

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
