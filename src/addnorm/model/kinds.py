"""The `Inference` class for each format of data, and rebuilding one from what was stored."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from addnorm.analysis.acceptance import Acceptance
from addnorm.analysis.conformal import Conformal
from addnorm.analysis.reference import Reference
from addnorm.core.stored import entry
from addnorm.methods.registry import load_predictor
from addnorm.methods.runtime import Runtime
from addnorm.model.corpus import CorpusInference
from addnorm.model.forecasts import ForecastInference
from addnorm.model.inference import Inference
from addnorm.model.matches import MatchInference
from addnorm.model.pairs import PairInference
from addnorm.model.rows import RowInference
from addnorm.store.saved import Saved
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import DataFormat, Task

_CLASSES: dict[DataFormat, type[Inference]] = {
    DataFormat.LABELLED: RowInference,
    DataFormat.PAIRS: PairInference,
    DataFormat.MATCHES: MatchInference,
    DataFormat.CORPUS: CorpusInference,
    DataFormat.SERIES: ForecastInference,
    DataFormat.TEXTS: Inference,
}


def inference_class(task: Task) -> type[Inference]:
    return _CLASSES[task.data_format]


def stored_inference(manifest: Mapping[str, Any], saved: Saved, runtime: Runtime, name: str) -> Inference:
    predictor = replace(load_predictor(stored_task(manifest), saved, runtime), name=name)
    conformal = entry(saved.inputs, "conformal", Conformal | None, None)
    reference = entry(saved.inputs, "reference", Reference, None)
    acceptance = entry(saved.inputs, "acceptance", Acceptance | None, None)
    return inference_class(predictor.task)(predictor, conformal, reference, acceptance)
