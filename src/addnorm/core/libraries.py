"""The libraries that are slow to import, or that the light install lacks. Each is imported when it is first used.

A module that prediction loads takes them from here, even if only training or scoring calls them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from addnorm.core.extras import requires_whole_install

__all__ = [
    "distributed",
    "hub",
    "hub_constants",
    "hub_errors",
    "optimize",
    "sacrebleu",
    "sparse",
    "special",
    "stats",
    "torch",
]


class _Deferred:
    """Stands for a module, which is imported when one of its attributes is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        with requires_whole_install():
            return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import huggingface_hub as hub
    import sacrebleu
    import torch
    from huggingface_hub import constants as hub_constants
    from huggingface_hub import errors as hub_errors
    from scipy import optimize, sparse, special, stats
    from torch import distributed
else:
    hub = _Deferred("huggingface_hub")
    hub_constants, hub_errors = _Deferred("huggingface_hub.constants"), _Deferred("huggingface_hub.errors")
    sacrebleu = _Deferred("sacrebleu")
    torch, distributed = _Deferred("torch"), _Deferred("torch.distributed")
    optimize, sparse = _Deferred("scipy.optimize"), _Deferred("scipy.sparse")
    special, stats = _Deferred("scipy.special"), _Deferred("scipy.stats")
