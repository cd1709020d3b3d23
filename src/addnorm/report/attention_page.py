"""The offline page of a model's attention weights."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.files import write_text
from addnorm.core.messages import language, lookup, say
from addnorm.methods.predictor import AttentionView
from addnorm.report import pages
from addnorm.report.html import template


def write_attention_page(
    views: Sequence[AttentionView], texts: Sequence[str], record: pages.Facts | None, notes: Sequence[str], path: Path
) -> None:
    """`record` is the model's prediction for the texts, if it makes one."""

    def stored(view: AttentionView) -> dict[str, Any]:
        roots = np.rint(255 * np.sqrt(view.weights.clip(0, 1))).astype(np.uint8)  # A root keeps small weights apart.
        title = say(lookup("attention-view", view.name))
        return {**view.shape(), "title": title, "roots": base64.b64encode(roots.tobytes()).decode()}

    about = {"texts": texts, "predicted": record and pages.prediction(record), "notes": notes}
    page = template("addnorm.report", "attention.html")
    write_text(path, page.render(lang=language(), views=list(map(stored, views)), **about))
