"""Derives the light install's metadata from the main pyproject.toml, so that the two cannot drift apart."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class LightMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        whole = tomllib.loads((Path(self.root).parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        extras = [line for extra in self.config["extras"] for line in whole["optional-dependencies"][extra]]
        lines, left_out = [*whole["dependencies"], *extras], self.config["left-out"]
        metadata["dependencies"] = [line for line in lines if Requirement(line).name not in left_out]
        metadata |= {key: whole[key] for key in ("license", "requires-python", "scripts")}
