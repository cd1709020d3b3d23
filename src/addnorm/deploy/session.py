"""Running an ONNX graph."""

from pathlib import Path
from typing import Any

import onnxruntime

from addnorm.cores import usable_cores
from addnorm.data.table import Rows
from addnorm.tasks.base import Array, Feeds, Inputs, Tick
from addnorm.tasks.passes import in_passes, require_finite


class Session:
    def __init__(self, path: Path, inputs: Inputs) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = usable_cores(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Between passes, others need the cores.
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # The library's types have no narrower base.
            raise ValueError(f"{path.name}: {error}") from None
        self._names = [one.name for one in self._session.get_inputs()]
        self._inputs = inputs

    def __call__(self, feeds: Feeds) -> Array:
        return self._session.run(None, {name: feeds[name] for name in self._names})[0]

    def run(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        """A `Run`."""
        inputs = self._inputs
        outputs = in_passes(
            lambda part: self(inputs.feeds(encoded, part)), inputs, encoded, rows, inputs.feed_limit, tick
        )
        return require_finite(outputs)
