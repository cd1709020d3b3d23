"""Running an ONNX graph."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from mmap import mmap
from typing import Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.cores import usable_cores
from addnorm.core.extras import requires_extra
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.runtime import Forward
from addnorm.store.bundle import GRAPH

_PASS_COST = 100  # One more run of the graph takes as long as this many tokens of padding.


def _split_by_length(rows: Rows, lengths: Array) -> list[Rows]:
    """Split rows, in order, wherever the padding saved outweighs an extra run. A server's small batches gain most."""
    longest = np.maximum.accumulate(lengths[rows])
    spared = np.arange(1, len(rows) + 1) * (longest[-1] - longest)
    if spared.max() <= _PASS_COST:
        return [rows]
    return [part for half in np.split(rows, [spared.argmax() + 1]) for part in _split_by_length(half, lengths)]


def start_session(graph: bytes, weights: mmap | None = None) -> Any:
    """Return an `InferenceSession`. It copies what the graph names of `weights`, the file of the whole model."""
    with requires_extra("onnx", message("run-purpose-bundle")):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = usable_cores(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Free the cores between runs.
    if weights:
        options.add_external_initializers_from_files_in_memory([GRAPH], [weights], [len(weights)])
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        raise DamagedFile(message("about-place", where=GRAPH, text=error)) from None


def run_graph(session: Any, feeds: Mapping[str, Array]) -> list[Array]:
    return session.run(None, {one.name: entry(feeds, one.name) for one in session.get_inputs()})


class Session(Forward):
    """An ONNX Runtime session on the CPU, which starts when it is first needed, with the preprocessor of its inputs."""

    def __init__(self, start: Callable[[], Any], inputs: Any) -> None:
        self._start, self._inputs, self._lock = cache(start), inputs, threading.Lock()

    def _started(self) -> Any:
        with self._lock:
            return self._start()

    def preload(self) -> None:
        self._started()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return run_graph(self._started(), feeds)

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        inputs, work = self._inputs, self._inputs.work(encoded)

        def one_pass(part: Rows) -> Array:
            return np.concatenate([self.run(inputs.feeds(encoded, some))[0] for some in _split_by_length(part, work)])

        return require_finite(in_passes(one_pass, inputs, encoded, rows, inputs.feed_limit, tick))
