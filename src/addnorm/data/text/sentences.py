"""Splitting a line of Chinese or English into sentences."""

import re

_HAN = r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_CLOSERS = r"""”’」』）》】〕)\]"'"""
_ENDS = re.compile(
    rf"""(?: [。！？｡][。！？｡!?]*+ [{_CLOSERS}]*+ (?![，、；,])          # Chinese marks, with closing quotes
           | (?<=[{_HAN}]) (?: [!?]++ | [.．](?![.．a-zA-Z\d]) ) [{_CLOSERS}]*+  # ASCII marks typed in Chinese
           | (?<![.!?]) [.!?]++ [{_CLOSERS}]*+ (?=\s++[^a-z])           # English: a space, and no small letter next
        )""",
    re.VERBOSE,
)
_ABBREVIATION = re.compile(
    r"(?:^\s*\d{1,3}|\b(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Col|Lt|Rev|Gov|Sen|No|Fig|Vol|Inc|Ltd|Co|vs|cf|ca|pp"
    r"|al|Jan|Feb|Aug|Sept?|Oct|Nov|Dec))\.$"
)


def split_sentences(line: str) -> list[str]:
    """Split a line into sentences. Concatenating them restores the line exactly."""
    ends = [
        match.end()
        for match in _ENDS.finditer(line)
        if match.group() != "." or not _ABBREVIATION.search(line, max(0, match.end() - 6), match.end())
    ]
    return [line[start:end] for start, end in zip([0, *ends], [*ends, len(line)], strict=True) if start < end]
