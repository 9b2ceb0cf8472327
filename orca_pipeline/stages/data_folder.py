"""The data folder: where each thing lies, the names of recordings, the last build, and the salt."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from orca_pipeline.documents import Stored
from orca_pipeline.errors import InputError
from orca_pipeline.settings import Layer, Source


class NamedRecording(Stored):
    """Points a name at a stored recording. Pointing it elsewhere loses nothing."""

    key: str
    source: Source
    is_live: bool = False
    """It was taken from a live system, so it is never made again, and its name never points elsewhere."""
    is_built: bool = False
    """Of a live one: a build has used it, so the sensor need not."""


class LastBuild(Stored):
    """What launches from the UI, and a bare `build --flag`, carry on from."""

    config: Path | None = None
    """The settings file. It is read again, so an edit to it counts."""
    settings: Layer
    """What the environment and the flags gave."""
    recordings: tuple[str, ...]


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def recordings(self) -> Path:
        return self.root / "recordings"

    @property
    def live(self) -> Path:
        """The work of unfinished live recordings, by name."""
        return self.root / "live"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def model_replies(self) -> Path:
        """Apart from the cache, which can be deleted at no cost."""
        return self.root / "model-replies"

    @property
    def revisions(self) -> Path:
        return self.root / "revisions"

    @property
    def images(self) -> Path:
        """The layers and manifests of data images, by digest."""
        return self.root / "images"

    @property
    def publications(self) -> Path:
        """What was published, under the id of its revision."""
        return self.root / "publications"

    @property
    def dagster_home(self) -> Path:
        return self.root / "dagster"

    def create(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot be the data folder ({error.strerror})", file=self.root) from error

    def lock(self, name: str) -> FileLock:
        return FileLock(self.root / ".locks" / name)

    def recording_names(self) -> list[str]:
        return sorted(file.stem for file in self.recordings.glob("*.json"))

    def named_recording(self, name: str) -> NamedRecording | None:
        return NamedRecording.load(self._name_file(name)) if self._name_file(name).exists() else None

    def name_recording(self, name: str, recording: NamedRecording) -> None:
        recording.save(self._name_file(name))

    def mark_built(self, name: str) -> None:
        if (named := self.named_recording(name)) and named.is_live and not named.is_built:
            self.name_recording(name, named.model_copy(update={"is_built": True}))

    def _name_file(self, name: str) -> Path:
        return self.recordings / f"{name}.json"

    def last_build(self) -> LastBuild | None:
        file = self.root / "last-build.json"
        return LastBuild.load(file) if file.exists() else None

    def remember(self, build: LastBuild) -> None:
        build.save(self.root / "last-build.json")

    def salt(self) -> str:
        """ORCA_SALT, or else a secret that is made once for this folder."""
        if salt := os.environ.get("ORCA_SALT"):
            return salt
        file = self.root / "salt"
        with self.lock("salt"):
            if not (file.exists() and file.read_text().strip()):
                file.touch(mode=0o600)
                file.write_text(secrets.token_hex(32) + "\n")
            return file.read_text().strip()
