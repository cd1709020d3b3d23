"""The findings of a model's training run, which its folder keeps so that the report can be drawn again."""

import json
import re
import zlib
from contextlib import suppress
from pathlib import Path

from addnorm.analysis.findings import Findings
from addnorm.core.errors import ModelError
from addnorm.core.files import read_json, write_json
from addnorm.core.messages import message
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.notices import notify
from addnorm.core.stored import DamagedFile, entry, parse
from addnorm.store import folder
from addnorm.store.migrations.sentences import with_chinese

_START = """<!doctype html>
<html lang="">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
_EMBEDDED_FINDINGS = re.compile(r'<script type="application/json" id="findings">(.*?)</script>', re.DOTALL)


def with_message_ids(found: Findings) -> Findings:
    return {**found, "messages": message_ids(found)}


def _parsed(found: Findings) -> Findings:
    if metrics := entry(found, "metrics", dict):
        entry(metrics, entry(found, "headline", str), float)
    entry(found, "rows", int)
    return with_chinese(with_messages(found, found.pop("messages", None)))


def _page(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def embedded_findings(path: Path) -> Findings | None:
    """Return the findings embedded in the report at `path`, or None if it has none."""
    return _parsed(parse(json.loads(match[1]), dict)) if (match := _EMBEDDED_FINDINGS.search(_page(path))) else None


def begins_as_report(path: Path) -> bool:
    """Return whether a file is a report, or as much of the start of one as it has room for."""
    start = re.sub(r'lang="[\w-]*', 'lang="', _page(path).lstrip("\0").lstrip()[: 2 * len(_START)])
    return start.startswith(_START) or _START.startswith(start)


def _checksum(found: Findings) -> int:
    return zlib.crc32(json.dumps(found).encode())


def keep_findings(model: Path, found: Findings, lang: str) -> None:
    content = json.loads(json.dumps(with_message_ids(found | {"lang": lang})))
    write_json(model / folder.FINDINGS, {"checksum": _checksum(content), "findings": content})


def _read_findings(file: Path) -> Findings:
    stored = read_json(file)
    if entry(stored, "checksum", int) != _checksum(content := entry(stored, "findings", dict)):
        raise DamagedFile(message("stored-checksum-differs", file=file.name))
    return _parsed(content)


def kept_findings(model: Path) -> Findings:
    """Return the folder's findings, with the `lang` of its report, or nothing if it has none.

    A folder of format 6 or earlier has them only in its report, which may since have been made from other `data`.
    """
    found, file, report = Findings(), model / folder.FINDINGS, model / folder.REPORT
    with suppress(ModelError), folder.reading(file):
        found = _read_findings(file)
    with suppress(ModelError), folder.reading(report):
        found = found or embedded_findings(report) or {}
    if (not found and report.exists()) or (file.exists() and found.get("is_bare", not found)):
        notify(message("report-findings-lost", path=model))
    lang = re.search(r'<html lang="(zh|en)', _page(report))
    return found | ({"lang": lang[1]} if lang else {})
