"""Command lines for the user to copy, quoted so that any file or column name stays one shell argument."""

import os
import re


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./:=+-]+", word):
        return word
    # Single quotes are literal in POSIX shells and in PowerShell; the two escape an embedded quote differently.
    return "'" + word.replace("'", "''" if os.name == "nt" else "'\"'\"'") + "'"


def command_line(*words: object) -> str:
    return " ".join(["addnorm", *(_quoted(str(word)) for word in words)])
