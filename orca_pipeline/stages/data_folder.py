"""The data folder: where each thing lies, the names of recordings, the last build, and the salt."""

import os
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from orca_pipeline.cluster.bucket import Bucket
from orca_pipeline.cluster.config import ClusterSettings, require_libraries
from orca_pipeline.cluster.locks import DatabaseLock
from orca_pipeline.documents import Stored
from orca_pipeline.errors import InputError
from orca_pipeline.settings import Layer, Source
from orca_pipeline.stages.mirror import Mirror

StoredT = TypeVar("StoredT", bound=Stored)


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
    cluster: ClusterSettings | None = None
    """With one, the bucket holds the data and this folder is a cache of it."""

    def __post_init__(self) -> None:
        if self.cluster:
            require_libraries()

    @cached_property
    def bucket(self) -> Bucket | None:
        return Bucket(self.cluster) if self.cluster else None

    def mirror(self) -> Mirror | None:
        """A new one, which has looked nothing up."""
        return Mirror(self.bucket, self.root) if self.bucket else None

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
    def inputs(self) -> Path:
        """A worker's copies of files that launching machines named."""
        return self.root / "inputs"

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

    def lock(self, name: str) -> FileLock | DatabaseLock:
        return DatabaseLock(self.cluster, name) if self.cluster else FileLock(self.root / ".locks" / name)

    def recording_names(self) -> list[str]:
        files = map(Path, self.bucket.listing(self.recordings.name)) if self.bucket else self.recordings.glob("*.json")
        return sorted(file.stem for file in files if file.suffix == ".json")

    def named_recording(self, name: str) -> NamedRecording | None:
        return self._load(NamedRecording, self._name_file(name))

    def name_recording(self, name: str, recording: NamedRecording) -> None:
        if mirror := self.mirror():
            mirror.find(self.recordings / recording.key)  # Uploads one that only this machine has.
        self._save(recording, self._name_file(name))

    def share_recording(self, name: str) -> None:
        """Gives the cluster a recording that this folder has from its time alone, unless the name is taken there."""
        if self.bucket and not self.named_recording(name) and (own := DataFolder(self.root).named_recording(name)):
            self.name_recording(name, own)

    def mark_built(self, name: str) -> None:
        if (named := self.named_recording(name)) and named.is_live and not named.is_built:
            self.name_recording(name, named.model_copy(update={"is_built": True}))

    def _name_file(self, name: str) -> Path:
        return self.recordings / f"{name}.json"

    def last_build(self) -> LastBuild | None:
        return self._load(LastBuild, self.root / "last-build.json")

    def remember(self, build: LastBuild) -> None:
        self._save(build, self.root / "last-build.json")

    def _load(self, schema: type[StoredT], file: Path) -> StoredT | None:
        if not self.bucket:
            return schema.load(file) if file.exists() else None
        content = self.bucket.read(key := file.relative_to(self.root).as_posix())
        try:
            return None if content is None else schema.model_validate_json(content)
        except ValueError as error:
            raise InputError("it is damaged, or from a newer orca-pipeline", file=self.bucket.url(key)) from error

    def _save(self, document: Stored, file: Path) -> None:
        if self.bucket:
            self.bucket.write(file.relative_to(self.root).as_posix(), document.model_dump_json(indent=2).encode())
        else:
            document.save(file)

    def salt(self) -> str:
        """ORCA_SALT, or else a secret that is made once for this folder."""
        if self.bucket:
            return self._salt_in(self.bucket)
        if salt := os.environ.get("ORCA_SALT"):
            return salt
        file = self.root / "salt"
        with self.lock("salt"):
            if not (file.exists() and file.read_text().strip()):
                file.touch(mode=0o600)
                file.write_text(secrets.token_hex(32) + "\n")
            return file.read_text().strip()

    def _salt_in(self, bucket: Bucket) -> str:
        """The first machine to ask gives the cluster its own."""
        if (stored := bucket.read("salt")) is None:
            bucket.write_if_absent("salt", DataFolder(self.root).salt().encode())
            stored = bucket.read("salt") or b""
        if (os.environ.get("ORCA_SALT") or stored.decode()) != stored.decode():
            raise InputError(
                "ORCA_SALT is not this cluster's salt; unset it, or use another prefix", file=bucket.url("salt")
            )
        return stored.decode()
