"""Running an ONNX graph."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from addnorm.core.arrays import Array
from addnorm.core.cores import usable_cores
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.neural.spec import Feeds, RowPreprocessor
from addnorm.methods.runtime import Forward

_PASS_COST = 100  # One more run of the graph takes as long as this many tokens of padding.


def _split_by_length(rows: Rows, lengths: Array) -> list[Rows]:
    """Split rows, in order, wherever the padding saved outweighs an extra run. A server's small batches gain most."""
    longest = np.maximum.accumulate(lengths[rows])
    spared = np.arange(1, len(rows) + 1) * (longest[-1] - longest)
    if spared.max() <= _PASS_COST:
        return [rows]
    return [part for half in np.split(rows, [spared.argmax() + 1]) for part in _split_by_length(half, lengths)]


class Session(Forward):
    """An ONNX Runtime session on the CPU, with the preprocessor that builds its inputs."""

    def __init__(self, path: Path, inputs: RowPreprocessor) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = usable_cores(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Free the cores between runs.
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
            raise DamagedFile(message("about-place", where=path.name, text=error)) from None
        self._names = [one.name for one in self._session.get_inputs()]
        self._inputs = inputs

    def run(self, feeds: Feeds) -> Array:
        return self._session.run(None, {name: entry(feeds, name) for name in self._names})[0]

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        inputs, work = self._inputs, self._inputs.work(encoded)

        def one_pass(part: Rows) -> Array:
            return np.concatenate([self.run(inputs.feeds(encoded, some)) for some in _split_by_length(part, work)])

        return require_finite(in_passes(one_pass, inputs, encoded, rows, inputs.feed_limit, tick))
