"""Switching oneDNN on and off. PyTorch has one switch for the whole process, which a server's threads must share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from addnorm.core.libraries import torch

_lock = threading.Lock()
_choices: list[bool] = []  # The state that the switch was found in, and then the choice of each open block.


@contextmanager
def using_onednn(enabled: bool) -> Iterator[None]:
    """Set the switch inside the block. Among overlapping blocks, on wins: int8 needs it, and off only saves memory."""
    onednn: Any = torch.backends.mkldnn
    with _lock:
        if not _choices:
            _choices.append(onednn.enabled)
        _choices.append(enabled)
        onednn.enabled = any(_choices[1:])
    try:
        yield
    finally:
        with _lock:
            del _choices[_choices.index(enabled, 1)]
            onednn.enabled = any(_choices[1:]) if _choices[1:] else _choices.pop()
