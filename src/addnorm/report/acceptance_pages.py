"""What `--min-precision` accepts, as text."""

from collections.abc import Mapping
from typing import Any

from addnorm.core.messages import message, translate

Facts = Mapping[str, Any]


def _right(level: Facts) -> str:
    return "-" if level["precision"] is None else f"{level['precision']:.1%}"


def precision_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of the share accepted at each precision, or None if there is none."""
    if not (measured := facts.get("by_precision")):
        return None
    header = ["--min-precision", translate("precisions-accepted"), translate("precisions-right")]
    if "accepted_parent" in measured[0]:
        header += [translate("precisions-parent-accepted"), translate("precisions-right")]
    body = [
        [
            f"{levels['accepted']['min_precision']:g}",
            *(cell for name in sorted(levels) for cell in (f"{levels[name]['share']:.1%}", _right(levels[name]))),
        ]
        for levels in measured
    ]
    return translate("precisions-title"), [header, *body]


def accepted_lines(facts: Facts) -> list[str]:
    lines = []
    for name in filter(facts.get, ("accepted", "accepted_parent")):
        id = "precision-measured" if name == "accepted" else "precision-measured-parent"
        level = facts[name]
        lines.append(translate(id, precision=level["min_precision"], share=level["share"], right=_right(level)))
    return lines


def acceptance_lines(record: Facts) -> list[str]:
    """Return the lines on one prediction's parent, and on whether it is accepted."""
    lines, parent = [], message("quoted", text=record.get("prediction_parent"))
    if "prediction_parent" in record:
        lines.append(translate("result-parent", name=parent, value=f"{record['confidence_parent']:.4f}"))
    if record.get("accepted"):
        lines.append(translate("result-accepted"))
    elif "accepted" in record:
        lines.append(
            translate("result-parent-accepted" if record.get("accepted_parent") else "result-not-accepted", name=parent)
        )
    return lines
