"""What the machine that launches a run leaves in the bucket for its workers: the settings, and the files they name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Self

from orca_pipeline.cluster.bucket import ARCHIVE_SUFFIX
from orca_pipeline.curation.source_code import SourceCode
from orca_pipeline.documents import Stored
from orca_pipeline.errors import InputError, RunError
from orca_pipeline.identity import digest, file_digest
from orca_pipeline.recording.folder import list_files
from orca_pipeline.settings import Layer, Settings, Source, resolve
from orca_pipeline.stages.code_version import code_version
from orca_pipeline.stages.data_folder import DataFolder
from orca_pipeline.stages.mirror import Mirror

_NAMED_FILES = ("tasks", "overrides", "source_code")


class Handover(Stored):
    code_version: str
    settings: Layer
    working_folder: Path
    """Where relative paths in the run config start."""
    files: dict[Path, str]
    """Each one's name among the bucket's inputs, by its path on the launching machine."""

    @classmethod
    def read(cls, data: DataFolder, run_id: str) -> Self | None:
        """None for a run that was not handed to workers."""
        if not (content := data.bucket and data.bucket.read(_key(run_id))):
            return None
        handover = cls.model_validate_json(content)
        if handover.code_version != _code_version():
            raise RunError(
                "a worker has other code than the machine that launched this run. Install the same version of "
                "orca-pipeline on every machine, and start the workers again."
            )
        return handover

    def settings_here(self, data: DataFolder) -> Settings:
        settings = resolve(self.settings)
        paths = {key: self.fetch(data, path) for key in _NAMED_FILES if (path := getattr(settings, key))}
        return settings.model_copy(update=paths)

    def fetch(self, data: DataFolder, path: Path) -> Path:
        """This machine's copy of one of the launching machine's files or folders."""
        assert data.bucket
        folder = data.inputs / self.files[path]
        Mirror(data.bucket, data.root).fetch_folder(folder, folder.is_dir)
        return folder / path.name


@contextmanager
def handed_over(data: DataFolder, run_id: str, settings: Settings, source: Source | None) -> Iterator[None]:
    """`source` is what the run records, if it does."""
    assert data.bucket
    paths = [getattr(settings, key) for key in _NAMED_FILES] + [source.origin if source else None]
    files = {path: _share(data, _members(path, path == settings.source_code)) for path in paths if path}
    handover = Handover(
        code_version=_code_version(), settings=settings.for_stages(), working_folder=Path.cwd(), files=files
    )
    data.bucket.write(_key(run_id), handover.model_dump_json().encode())
    try:
        yield
    finally:
        data.bucket.delete(_key(run_id))


def without_workers_folder(message: str) -> str:
    """An error about a worker's copy of a file should name it as its owner knows it."""
    return re.sub(r"^/.*?/inputs/[0-9a-f]{32}/", "", message)


def _members(path: Path, is_source_code: bool) -> dict[str, Path | None]:
    """Only the files that the pipeline would read, so that a folder's keys and hidden files stay on this machine."""
    hidden: list[str] = []
    if is_source_code:
        files = {f"{path.name}/{name}": path / name for name in SourceCode.read(path).files}
    elif path.is_dir():
        listing = list_files(path)
        files = {f"{path.name}/{name}": file for name, file in listing.files.items()}
        hidden = [f"{path.name}/{name}" for name in listing.hidden]  # A recording's notes name them.
    else:
        files = {path.name: path}
    if not files:
        raise InputError("the folder holds no file", file=path)
    if absent := [file for file in files.values() if not file.is_file()]:
        raise InputError("no such file", file=absent[0])
    return {name: file.resolve() for name, file in files.items()} | dict.fromkeys(hidden)


def _share(data: DataFolder, members: dict[str, Path | None]) -> str:
    assert data.bucket
    name = digest({ascii(member): file and file_digest(file) for member, file in members.items()})[:32]
    if not data.bucket.has(key := f"{data.inputs.name}/{name}{ARCHIVE_SUFFIX}"):
        data.bucket.pack(key, members, data.root)
    return name


def _key(run_id: str) -> str:
    return f"runs/{run_id}.json"


@cache
def _code_version() -> str:
    return code_version(["assets"], "definitions")
