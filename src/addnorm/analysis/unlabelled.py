"""The findings for rows that have no labels: what a model predicts for them, and some typical ones."""

import numpy as np

from addnorm.analysis.findings import Findings, quoted_rows, target_unit
from addnorm.analysis.summaries import prediction_table
from addnorm.core.arrays import Array
from addnorm.data.io.table import Table
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.task import ScoredPrediction

_MOST_COUNTED, _MOST_SHOWN, _BINS = 30, 6, 20
_QUANTILES = (0.1, 0.5, 0.9)


def _of_numbers(predictions: Array) -> tuple[Findings, list[ScoredPrediction]]:
    counts, edges = np.histogram(predictions, _BINS)
    rows = np.argsort(predictions)[(np.array(_QUANTILES) * len(predictions)).astype(int)].tolist()
    spread = {"counts": counts.tolist(), "edges": edges.tolist(), "quantiles": predictions[rows].tolist()}
    typical = [ScoredPrediction(row, "", f"{float(f'{predictions[row]:.5g}'):.10g}", None, True) for row in rows]
    return {"spread": spread}, list(dict.fromkeys(typical))


def examine_unlabelled(predictor: LabelledPredictor, table: Table, predictions: Array) -> Findings:
    """A typical row has the median confidence of its class, or a low, a middling or a high number."""
    task = predictor.task
    if task.target_type == "number":
        found, typical = _of_numbers(predictions)
    else:
        added = {one.name: one for one in task.decode(predictions)}
        labels = prediction_table(added["prediction"])[0].strings("prediction").fill_null("").alias("prediction")
        counts = labels.value_counts().sort("count", "prediction", descending=[True, False]).rows()
        confidences = added["confidence"].to_list() if "confidence" in added else [None] * len(table)
        found, typical = {"counts": list(map(list, counts[:_MOST_COUNTED]))}, []
        for name, _ in counts[:_MOST_SHOWN]:
            rows = sorted((labels == name).arg_true(), key=lambda row: confidences[row] or 0)
            typical.append(ScoredPrediction(row := rows[len(rows) // 2], "", name, confidences[row], True))
    found |= target_unit(task) | {"typical": quoted_rows(predictor, table, typical)}
    return {"rows": len(table), "metrics": {}, "headline": task.headline, "target": task.target, **found}
