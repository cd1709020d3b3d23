"""Finding the files of a Hugging Face checkpoint, in a folder or on the hub."""

from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from addnorm.errors import ModelError
from addnorm.files import user_path
from addnorm.messages import message
from addnorm.notices import notify


def _download_failed(name: str, error: Exception) -> ModelError:
    cause = "the hub has no such public model" if isinstance(error, errors.RepositoryNotFoundError) else None
    root = error.__cause__ or error
    cause = cause or f"{type(root).__name__}: {' '.join(str(root).split())[:120]}"
    return ModelError(
        f"{name} is not a folder here, and could not be downloaded ({cause}). Check the name. If huggingface.co is "
        "out of reach, set the HF_ENDPOINT environment variable to a mirror, or copy the model's config.json, "
        "weights and tokenizer files into a local folder and give that folder instead."
    )


def _is_absent(error: Exception) -> bool:
    """Return whether a download failed only because the file is missing. A mirror may say so with a bare 404."""
    if type(cause := error.__cause__) is errors.HfHubHTTPError:
        return cause.response.status_code == HTTPStatus.NOT_FOUND
    return isinstance(error, errors.RemoteEntryNotFoundError)


@dataclass(frozen=True)
class Repository:
    """A checkpoint's location: a local folder if `name` is one, otherwise a model on the hub."""

    name: str

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            try:
                huggingface_hub.hf_hub_url(self.name, "config.json")  # Checks the form of the name.
            except errors.HFValidationError:
                raise ModelError(
                    f"There is no folder {self.name}, and it is not a hub name either. Check it."
                ) from None

    @property
    def folder(self) -> Path:
        return user_path(self.name)

    def first(self, *files: str, optional: bool = False) -> Path | None:
        """Return the first of `files` that the checkpoint has. A cached file is preferred, and needs no network.

        An `optional` file that is not cached counts as absent if the hub is out of reach.
        """
        if self.folder.is_dir():
            return next((self.folder / file for file in files if (self.folder / file).is_file()), None)
        cached = {file: huggingface_hub.try_to_load_from_cache(self.name, file) for file in files}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        for file in (file for file, known in cached.items() if known is None):
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, file))
            except Exception as error:  # The HTTP client's errors share no base class with the hub's.
                if _is_absent(error):
                    continue
                if optional and isinstance(error, errors.LocalEntryNotFoundError):
                    notify(message("hub-file-unknown", name=self.name, file=file))
                else:
                    raise _download_failed(self.name, error) from None
        return None
