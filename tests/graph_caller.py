"""Running a bundle's model.onnx as docs/model-folder.md describes, with no code of addnorm's."""

import json
from datetime import datetime
from itertools import compress

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def padded(rows):
    return np.array([[*row, *[0] * (max(map(len, rows)) - len(row))] for row in rows], np.int64)


def token_feeds(file, texts, prefix):
    """`texts` holds each row's texts. A third one follows the second after the separator token."""
    tokenizer = Tokenizer.from_file(str(file))
    separator = tokenizer.encode("").tokens[-1:]
    found = [tokenizer.encode(first, "".join(separator).join(others) if others else None) for first, *others in texts]
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {prefix + name: padded([getattr(one, part) for one in found]) for name, part in parts.items()}


def run_graph(folder, rows):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    columns, feeds = json.loads(session.get_modelmeta().custom_metadata_map["columns"]), {}
    texts = [[(row[name] or "").strip() for name, kind in columns.items() if kind == "text"] for row in rows]
    for place, column in enumerate(zip(*texts, strict=True)):
        feeds[f"code_points_{place + 1}" if place else "code_points"] = padded([list(map(ord, one)) for one in column])
    for file, prefix in [("tokenizer", ""), ("source-tokenizer", ""), ("second-tokenizer", "second_")]:
        if (folder / f"{file}.json").exists():
            feeds |= token_feeds(folder / f"{file}.json", texts, prefix)
    for name, kind in columns.items():
        cells = [row[name] for row in rows]
        if kind == "date":
            cells = [
                cell and (datetime.fromisoformat(cell) - datetime(1970, 1, 1)).total_seconds() / 86400 for cell in cells
            ]
        if kind in ("number", "date"):
            feeds[name] = np.array(cells, float)
        elif kind == "category":
            feeds[name] = np.array(["" if cell is None else str(cell) for cell in cells], object)
    found = session.run(None, {one.name: feeds[one.name] for one in session.get_inputs()})
    return {one.name: values for one, values in zip(session.get_outputs(), found, strict=True)}


def assert_same_answers(folder, model, rows):
    found, expected = run_graph(folder, rows), model.predict(rows)
    if model.task == "regress":
        np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-5)
        return
    np.testing.assert_allclose(found["probabilities"], expected.select("^probability_.*$"), atol=1e-4)
    chosen = found["prediction"].tolist()
    if model.task == "multilabel":
        chosen = [list(compress(model.classes, marks)) for marks in chosen]
    assert chosen == expected["prediction"].to_list()
