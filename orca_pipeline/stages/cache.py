"""Results by content address. A result appears whole or not at all, and is computed once however many ask for it."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import duckdb
import pyarrow as pa
from filelock import FileLock

from orca_pipeline.documents import Stored
from orca_pipeline.errors import InputError, RunError
from orca_pipeline.identity import digest
from orca_pipeline.stages.code_version import code_version
from orca_pipeline.stages.seals import damage, seal


class MissingResultError(RunError):
    """A stage was asked for before the one that it reads."""


@dataclass(frozen=True)
class Stage:
    name: str
    """Also the name of its asset."""
    wiring: str
    """The module that declares it, by its `__name__`."""
    modules: tuple[str, ...]
    """The domain modules that do its work, such as `curation.search`."""

    @cached_property
    def code_version(self) -> str:
        return code_version(self.modules, self.wiring.partition(".")[2])


class Receipt(Stored):
    """What a result was made from. It lies beside the output."""

    stage: str
    code_version: str
    inputs: dict[str, str]
    digest: str
    """Of the output's content. Later stages' keys hold this, so an unchanged result stops the cascade."""


@dataclass(frozen=True)
class Result:
    entry: Path
    receipt: Receipt
    seconds: float | None = None
    """How long the work took; None where a finished result was reused."""

    @property
    def folder(self) -> Path:
        return self.entry / "output"

    @property
    def digest(self) -> str:
        return self.receipt.digest

    def damaged_files(self) -> list[str]:
        return damage(self.folder, self.digest)

    @classmethod
    def read(cls, entry: Path) -> "Result | None":
        """None where there is none, or its receipt is damaged: either way it must be made again."""
        try:
            result = cls(entry, Receipt.load(entry / "receipt.json"))
        except InputError:
            return None
        return result if result.folder.is_dir() else None


class SharedResults(Protocol):
    """Where the machines of a cluster keep results for each other."""

    def find(self, entry: Path) -> Result | None: ...

    def share(self, result: Result) -> None: ...


@dataclass(frozen=True)
class Step:
    """One piece of a stage's work, with all its inputs known."""

    stage: Stage
    partition: str | None
    shelf: Path
    """The folder that holds this stage's results."""
    inputs: Mapping[str, str]
    """Content digests of upstream results, and settings. They are shown to maintainers."""
    work: Callable[[Path], object]
    """Writes the output into the empty folder that it is given."""
    secret: str = field(default="", repr=False)
    """Part of the key, and never stored or shown."""
    is_usable: Callable[[Result], bool] = lambda _: True
    """For an output that points to something outside the cache."""
    is_whole: Callable[[Result], bool] = lambda _: True
    """The same, for a check that is too slow to make at every look-up."""
    shared: SharedResults | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.stage.name, self.stage.code_version, dict(self.inputs), self.secret)[:32]

    def find(self) -> Result | None:
        result = (self.shared.find if self.shared else Result.read)(self.shelf / self.key)
        return result if result and self.is_usable(result) else None

    def find_intact(self) -> Result | None:
        """Also looks at its files. A build asks this of each step in turn, so none reads a damaged result."""
        result = self.find()
        return _used(result) if result and not result.damaged_files() and self.is_whole(result) else None

    def require(self) -> Result:
        if result := self.find():
            return _used(result)
        raise missing(self.stage, self.partition)

    def run(self, *, recompute: bool = False) -> Result:
        if not recompute and (result := self.find_intact()):
            return result
        self.shelf.mkdir(parents=True, exist_ok=True)
        with in_use(self.shelf.parent), entry_lock(self.shelf, self.key):
            finished_meanwhile = None if recompute else self.find_intact()
            return finished_meanwhile or self._compute()

    def _compute(self) -> Result:
        entry = self.shelf / self.key
        # Named by the key alone, so that whoever next holds the lock clears what a killed process left.
        scratch = self.shelf / f".{self.key}.unfinished"
        shutil.rmtree(scratch, ignore_errors=True)
        started = time.perf_counter()
        try:
            output = scratch / "new" / "output"
            output.mkdir(parents=True)
            self.work(output)
            receipt = Receipt(
                stage=self.stage.name,
                code_version=self.stage.code_version,
                inputs=dict(self.inputs),
                digest=seal(output),
            )
            receipt.save(output.parent / "receipt.json")
            # Another run may be reading the old entry, so it stays where it already holds the same.
            old = Result.read(entry)
            if not (old and old.receipt == receipt and not old.damaged_files()):
                if entry.exists():
                    entry.rename(scratch / "old")
                output.parent.rename(entry)
        except (OSError, duckdb.IOException, duckdb.InvalidInputException, pa.ArrowInvalid) as error:
            raise RunError(
                f"{self.stage.name} could not read or write a file: {error}. Finished results are kept. "
                "Make room if the disk is full, and build again, which also makes any damaged result anew."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        result = Result(entry, receipt, time.perf_counter() - started)
        if self.shared:
            self.shared.share(result)
        return result


def _used(result: Result) -> Result:
    """An entry's time is that of its last use, by which a clean-up knows the last build's revision."""
    with suppress(OSError):  # The data folder may be read-only.
        os.utime(result.entry)
    return result


def entry_lock(shelf: Path, key: str) -> FileLock:
    """Held by whoever computes that entry."""
    return FileLock(shelf / ".locks" / key)


def in_use(cache: Path) -> AbstractContextManager[None]:
    """Keeps a clean-up away, after waiting for one that has begun. Any number may hold it."""
    return _locked(cache, fcntl.LOCK_SH)


def not_in_use(cache: Path) -> AbstractContextManager[None]:
    """Makes whoever asks for `in_use` wait. Raises `BlockingIOError` if somebody holds that."""
    return _locked(cache, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    # Not a FileLock, which many steps could not hold at once.
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".in-use").open("a+") as file:
        fcntl.flock(file, mode)
        yield


def missing(stage: Stage, partition: str | None) -> MissingResultError:
    which = f"the partition {partition} of {stage.name}" if partition else stage.name
    return MissingResultError(
        f"there is no up-to-date result for {which}. Materialize it first, or launch the build job, "
        "which does all that is missing."
    )
