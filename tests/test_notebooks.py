"""The lessons in notebooks/, run from top to bottom. Their own assertions compare our networks with PyTorch's."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"


@pytest.mark.parametrize("name", ["mlp", "transformer"])
def test_a_notebook_runs_offline_and_each_idea_has_a_picture_a_check_and_a_link(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []

    sections = []
    for cell in notebook.cells:
        sections += [""] * cell.source.startswith("## ")
        if sections:
            sections[-1] += cell.source + "<picture>" * sum(
                "image/png" in one.get("data", {}) for one in cell.get("outputs", [])
            )
    ideas = [text for text in sections if "](../src/" in text]
    assert len(ideas) >= len(sections) - 1 >= 5
    assert [text[:20] for text in ideas if "<picture>" not in text or "assert_close(" not in text] == []
    links = re.findall(r"\]\(([^)#]+)", "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown"))
    assert [link for link in links if not (FOLDER / link).exists()] == []
