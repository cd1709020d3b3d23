"""The offline page of a model's attention weights."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.files import write_text
from addnorm.core.messages import language, lookup, say
from addnorm.methods.predictor import AttentionView
from addnorm.report.html import template


def write_attention_page(views: Sequence[AttentionView], path: Path) -> None:
    def stored(view: AttentionView) -> dict[str, Any]:
        roots = np.rint(255 * np.sqrt(view.weights.clip(0, 1))).astype(np.uint8)  # A root keeps small weights apart.
        title = say(lookup("attention-view", view.name))
        return {**view.shape(), "title": title, "roots": base64.b64encode(roots.tobytes()).decode()}

    page = template("addnorm.report", "attention.html").render(lang=language(), views=list(map(stored, views)))
    write_text(path, page)
