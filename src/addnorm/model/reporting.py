"""Writing a model's report, from new data, from its run, or from the findings that its folder keeps."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from addnorm.analysis.findings import Findings
from addnorm.core.config import chosen_language
from addnorm.core.errors import ConfigError
from addnorm.core.files import PathLike, user_path, write_text
from addnorm.core.messages import asked_language, message, using_language
from addnorm.core.notices import collect, notify
from addnorm.data.io.read import Data, paths_in
from addnorm.report.html import claim_page
from addnorm.report.rendering import Reported, render
from addnorm.report.stored import begins_as_report, keep_findings, kept_findings
from addnorm.store import folder
from addnorm.store.sharing import shareable

_SECONDS = 30.0  # The time limit for column importance, and again for word importance.


class _Examinable(Reported, Protocol):
    """The part of `Model` that finds what a report shows."""

    def examine(self, seconds: float) -> Findings: ...

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings: ...


def _is_of_training(found: Findings) -> bool:
    return "metrics" in found and not (found.get("data") or found.get("is_bare"))


def _findings(model: _Examinable, path: Path, data: Data, reading: Mapping[str, Any], earlier: Findings) -> Findings:
    if data is None:
        if _is_of_training(earlier):
            return earlier
        if "split" not in model.facts:
            raise ConfigError(message("model-without-scores", path=path))
        return model.examine(_SECONDS) | {"warnings": earlier.get("warnings")}
    with collect(muted=True) as notes:
        found = model.examine_data(data, reading, _SECONDS)
    for note in notes:
        notify(note)
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else message("source-input")
    found = {**found, "data": source, "data_warnings": notes, "warnings": earlier.get("warnings")}
    return shareable(found, [*(paths_in(data) or []), *filter(None, [reading.get("target_file")])])


def write_report(
    model: _Examinable,
    path: Path,
    out: PathLike,
    data: Data,
    lang: str | None,
    overwrite: bool,
    reading: Mapping[str, Any],
) -> dict[str, Any]:
    """Write a report on the model from `path`, by default in its last report's language. Return the scores."""
    page = user_path(out)
    # `fit` also writes a model's own report, and keeps no record of it. It may have been cut short since.
    is_models_own = page.name == folder.REPORT and folder.is_model(page.parent) and begins_as_report(page)
    output = claim_page(page, "report", overwrite or is_models_own, [data, reading.get("target_file")])
    with chosen_language(lang):
        earlier = kept_findings(path)
        found = _findings(model, path, data, reading, earlier)
        with using_language(asked_language() or earlier.get("lang")):
            html = render(model, path.resolve().name, found)
    if _is_of_training(earlier) and page.resolve() == (path / folder.REPORT).resolve():
        keep_findings(path, earlier, earlier.get("lang", "en"))  # An older folder has them only in this page.
    write_text(page, html)
    output.record()
    return {"out": str(page), **{key: found.get(key) for key in ("rows", "metrics", "headline", "interval")}}
