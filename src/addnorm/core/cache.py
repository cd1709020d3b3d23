"""The folder in which addnorm keeps results between runs."""

import os
from pathlib import Path

import platformdirs

from addnorm.core.files import user_path

KEPT_SECONDS = 14 * 24 * 3600  # An entry that has not been used for this long is removed.


def cache_folder(name: str) -> Path:
    return user_path(os.environ.get("ADDNORM_CACHE") or platformdirs.user_cache_dir("addnorm")) / name
