"""Commands for the user to copy. Their words stay words, whatever a file or column is called."""

import os
import re


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./:=+-]+", word):
        return word
    # Single quotes are literal in POSIX shells and in PowerShell; they differ in how one is written inside.
    return "'" + word.replace("'", "''" if os.name == "nt" else "'\"'\"'") + "'"


def command_line(*words: object) -> str:
    return " ".join(["addnorm", *(_quoted(str(word)) for word in words)])
