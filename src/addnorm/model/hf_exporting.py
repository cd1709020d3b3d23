"""Writing a folder for `transformers`, which is first measured wherever it is not the model that was scored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from addnorm.core.errors import ConfigError
from addnorm.core.messages import joined, message
from addnorm.core.notices import collect
from addnorm.data.io.read import Data
from addnorm.methods.protocols import ExportsToTransformers, ForTransformers, HasEncoder
from addnorm.model.export_check import Run, check_drop, compare, held_out_rows, require_data
from addnorm.model.inference import Inference


def _check(
    inference: Inference, exported: ForTransformers, data: Data, force: bool, reading: Mapping[str, Any]
) -> dict[str, Any]:
    """Refuse an export that would predict worse than the model. Return the entries for `export --json`."""
    ours = inference.predictor
    if exported.pipeline is None:
        if data is not None or reading:
            raise ConfigError(message("export-hf-unmeasured"))
        return {}
    differences = [message("export-loses-passages")] * bool(ours.selector)
    differences += [message("export-loses-ngrams")] * (ours.inner is not ours.of_passages)
    if differences := [*differences, *exported.differences]:
        require_data(data, message("export-loses", parts=joined("export-join-losses", differences)))
    if data is None:
        return {}
    table = held_out_rows(inference, data, reading)
    facts = compare(table, {"addnorm": Run.of(ours, table), "transformers": Run.of(exported.pipeline, table)})
    if exported.has_own_decision:  # The main metric can miss a lost rule for deciding, as an AUC does.
        facts["drop"] = max(facts["drop"], 1 - facts["agreement"])
    check_drop(facts, force, message("export-as-onnx"))
    return {"measured": facts, **exported.facts}


def export_for_transformers(
    inference: Inference, out: Path, *, overwrite: bool, data: Data, force: bool, reading: Mapping[str, Any]
) -> dict[str, Any]:
    from addnorm.store.hf_export import write_hf

    reference, encoder = inference.reference, inference.able(HasEncoder).bare_encoder().spec
    longest = sum(max(column.edges, default=0) for column in reference.columns.values()) if reference else None
    exported, inputs = inference.able(ExportsToTransformers).for_transformers(longest), encoder.preprocessor
    with collect():
        facts = _check(inference, exported, data, force, reading)
        write_hf(
            out,
            exported.weights,
            encoder.config,
            inputs.tokenizer,
            head=exported.class_suffix,
            max_length=inputs.max_length,
            extras=exported.config,
            overwrite=overwrite,
        )
    return {"format": "hf", "out": str(out), **facts}
