"""Train and evaluate a model from a data file: an MLP for tables, BERT for text, a Transformer for translation.

Public names are imported lazily, so that `import addnorm` and `addnorm --help` do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from addnorm.core.errors import AddnormError
from addnorm.core.extras import requires_whole_install
from addnorm.store.migrations.pickles import answer_old_pickles
from addnorm.version import __version__

if TYPE_CHECKING:
    from addnorm import nn
    from addnorm.data.text.vocabulary import learn_tokenizer
    from addnorm.estimators import Classifier, Regressor
    from addnorm.model import Model, load
    from addnorm.pipeline.audit import audit
    from addnorm.pipeline.comparison import compare
    from addnorm.pipeline.flow import fit, pretrain
    from addnorm.pipeline.inspection import inspect
    from addnorm.store.pretrained import load_bert

__all__ = [
    "AddnormError",
    "Classifier",
    "Model",
    "Regressor",
    "__version__",
    "audit",
    "compare",
    "fit",
    "inspect",
    "learn_tokenizer",
    "load",
    "load_bert",
    "nn",
    "pretrain",
]

_MODULE_OF = {
    "Classifier": "estimators",
    "Model": "model",
    "Regressor": "estimators",
    "audit": "pipeline.audit",
    "compare": "pipeline.comparison",
    "fit": "pipeline.flow",
    "inspect": "pipeline.inspection",
    "learn_tokenizer": "data.text.vocabulary",
    "load": "model",
    "load_bert": "store.pretrained",
    "pretrain": "pipeline.flow",
}


answer_old_pickles()


@requires_whole_install()
def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("addnorm.nn")
    if name in _MODULE_OF:
        return getattr(import_module(f"addnorm.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'addnorm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
