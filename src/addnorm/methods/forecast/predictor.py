"""`ForecastPredictor`: a trained forecaster, in PyTorch or as an ONNX graph."""

# B windows, H steps ahead

from dataclasses import dataclass

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.messages import message
from addnorm.core.progress import progress_bar
from addnorm.data.io.table import Table
from addnorm.data.series.panel import Windows
from addnorm.methods.forecast.spec import EncodedPanel, ForecasterSpec
from addnorm.methods.neural.predictor import RowNetwork
from addnorm.tasks.forecast import Forecast, Forecasts


@dataclass(frozen=True, kw_only=True)
class ForecastPredictor(RowNetwork):
    noun = message("model-kind-forecast")

    task: Forecast
    spec: ForecasterSpec

    def forecasts(self, windows: Windows, *, is_back_test: bool) -> Forecasts:
        inputs = self.spec.preprocessor
        if not is_back_test:
            inputs.covariates.note_future(windows.panel)
        encoded = EncodedPanel(inputs, self.task.layout, windows.panel).encoded(windows, is_back_test=is_back_test)
        with progress_bar("predicting", len(windows), "rows") as tick:
            return Forecasts(windows, self.forward(encoded, np.arange(len(windows)), tick))

    def predictions(self, table: Table) -> Array:
        """Return (series, H), for each series that has a value."""
        return self.forecasts(self.task.read(table, Settings()).latest(), is_back_test=False).blend
