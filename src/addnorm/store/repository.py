"""Finding the files of a Hugging Face checkpoint, in a folder or on the hub."""

import os
import warnings
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from addnorm.core.errors import AddnormError, ModelError, WriteError, cause_of, is_out_of_space, system_error
from addnorm.core.files import read_json, user_path
from addnorm.core.libraries import hub, hub_constants, hub_errors
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import parse

_HUB, _TRUSTED = "https://huggingface.co", "ADDNORM_TRUSTED_HF_ENDPOINT"


def _may_send_token() -> bool:
    """Return whether downloads come from the hub itself over HTTPS, or from an endpoint that the user trusts."""
    trusted = (_HUB, f"{_HUB}:443", os.environ.get(_TRUSTED, ""))
    return hub_constants.ENDPOINT.lower() in (one.rstrip("/").lower() for one in trusted)


def _download_failed(name: str, error: Exception) -> AddnormError:
    if (reason := system_error(error)) and is_out_of_space(reason):
        return WriteError(
            message("unwritten-download", name=name, path=hub_constants.HF_HUB_CACHE), reason, message("remedy-hf-home")
        )
    cause = message("base-not-public") if isinstance(error, hub_errors.RepositoryNotFoundError) else None
    root = error.__cause__ or error
    quoted = f"{type(root).__name__}: {cause_of(root)[:120]}"
    failure = message("base-download-failed", name=name, cause=cause or quoted)
    return ModelError(
        failure if _may_send_token() else message("base-mirror-login", failure=failure, variable=_TRUSTED)
    )


def _is_absent(error: Exception) -> bool:
    """Return whether a download failed only because the file is missing. A mirror may say so with a bare 404."""
    if type(cause := error.__cause__) is hub_errors.HfHubHTTPError:
        return cause.response.status_code == HTTPStatus.NOT_FOUND
    return isinstance(error, hub_errors.RemoteEntryNotFoundError)


@dataclass(frozen=True)
class Repository:
    """A checkpoint's location: a local folder if `name` is one, otherwise a model on the hub."""

    name: str

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            try:
                hub.hf_hub_url(self.name, "config.json")  # Checks the form of the name.
            except hub_errors.HFValidationError:
                raise ModelError(message("base-not-a-name", name=self.name)) from None

    @property
    def folder(self) -> Path:
        return user_path(self.name)

    def optional_json(self, name: str, kind: Any = dict) -> Any:
        """Return the content of an optional JSON file as `kind`, which is empty if the file is absent."""
        file = self.first(name, optional=True)
        return parse(read_json(file), kind) if file else kind()

    def first(self, *files: str, optional: bool = False) -> Path | None:
        """Return the first of `files` that the checkpoint has. A cached file is preferred, and needs no network.

        An `optional` file is one that the model works without, but differently. If it is not cached and the hub is out
        of reach, it counts as absent only with HF_HUB_OFFLINE.
        """
        if self.folder.is_dir():
            return next((self.folder / file for file in files if (self.folder / file).is_file()), None)
        cached = {file: hub.try_to_load_from_cache(self.name, file) for file in files}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        token = None if _may_send_token() else False  # None sends the user's token, if there is one.
        for file in (file for file, known in cached.items() if known is None):
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Not enough free disk space")  # The error says so.
                    return Path(hub.hf_hub_download(self.name, file, token=token))
            except Exception as error:  # The HTTP client's errors share no base class with the hub's.
                if _is_absent(error):
                    continue
                if not (optional and isinstance(error, hub_errors.LocalEntryNotFoundError)):
                    raise _download_failed(self.name, error) from None
                if not hub.is_offline_mode():
                    raise ModelError(message("base-file-unknown", name=self.name, file=file)) from None
                notify(message("hub-file-unknown", name=self.name, file=file))
        return None
