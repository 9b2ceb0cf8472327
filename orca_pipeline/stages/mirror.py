"""On a cluster the bucket holds the data, and each machine's data folder is a cache of it, under the same names."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from orca_pipeline.cluster.bucket import ARCHIVE_SUFFIX, Bucket
from orca_pipeline.documents import write_atomically
from orca_pipeline.stages.cache import Receipt, Result, entry_lock
from orca_pipeline.stages.seals import seal


@dataclass(frozen=True, kw_only=True)
class _BucketResult(Result):
    """Its output comes to this machine when it is first read."""

    mirror: "Mirror" = field(repr=False, compare=False)

    @cached_property
    def folder(self) -> Path:
        self.mirror.fetch(self)
        return super().folder

    def damaged_files(self) -> list[str]:
        """A damaged copy here is only fetched again."""
        key = self.mirror.archive_key(self)
        return [] if self.mirror.bucket.has(key) else [self.mirror.bucket.url(key)]


@dataclass(frozen=True)
class Mirror:
    """It serves one step of a run, and asks the bucket once for each result."""

    bucket: Bucket
    root: Path
    _found: dict[Path, Result] = field(default_factory=dict, init=False, repr=False)

    def find(self, entry: Path) -> Result | None:
        """The bucket's receipt counts, since another machine may have computed the entry again."""
        if entry not in self._found:
            try:
                receipt = Receipt.model_validate_json(self.bucket.read(self._receipt_key(entry)) or b"")
                self._found[entry] = _BucketResult(entry, receipt, mirror=self)
            except ValidationError:
                if (local := Result.read(entry)) and not local.damaged_files():
                    self.share(local)
        return self._found.get(entry)

    def share(self, result: Result) -> None:
        """The receipt goes last, so nobody finds a result that is not all there."""
        self.bucket.pack(self.archive_key(result), {"output": result.folder}, self.root)
        self.bucket.write(self._receipt_key(result.entry), result.receipt.model_dump_json(indent=2).encode())
        self._found[result.entry] = _BucketResult(result.entry, result.receipt, mirror=self)

    def fetch(self, result: Result) -> None:
        def is_here() -> bool:
            local = Result.read(result.entry)
            return bool(local and local.receipt == result.receipt and not local.damaged_files())

        def fill(entry: Path) -> None:
            self.bucket.unpack(key := self.archive_key(result), entry)
            if seal(entry / "output") != result.digest:
                raise self.bucket.damaged(key, "it is not what its receipt says")
            result.receipt.save(entry / "receipt.json")

        _place(result.entry, is_here, fill)

    def share_folder(self, folder: Path) -> None:
        """For a folder that is named by its content, like those that `fetch_folder` takes."""
        if not self.has_folder(folder):
            members = {member.name: member for member in sorted(folder.iterdir())}
            self.bucket.pack(self._key(folder) + ARCHIVE_SUFFIX, members, self.root)

    def has_folder(self, folder: Path) -> bool:
        return self.bucket.has(self._key(folder) + ARCHIVE_SUFFIX)

    def fetch_folder(self, folder: Path, is_here: Callable[[], bool]) -> None:
        key = self._key(folder) + ARCHIVE_SUFFIX
        _place(folder, is_here, lambda new: self.bucket.unpack(key, new))

    @contextmanager
    def syncing(self, folder: Path) -> Iterator[None]:
        """Brings the bucket's JSON files below that folder here, and afterwards takes new and changed ones back."""

        def etags() -> dict[str, str]:
            files = folder.rglob("*.json")
            return {self._key(f): hashlib.md5(f.read_bytes(), usedforsecurity=False).hexdigest() for f in files}

        here, there = etags(), self.bucket.listing(self._key(folder), deep=True)
        for key, etag in there.items():
            if here.get(key) != etag and ".." not in key and (content := self.bucket.read(key)):
                write_atomically(self.root / key, content.decode(errors="replace"))
        before = etags()
        try:
            yield
        finally:
            for key, etag in etags().items():
                if key not in there or before.get(key) != etag:
                    self.bucket.write(key, (self.root / key).read_bytes())

    def archive_key(self, result: Result) -> str:
        """Named by content, so that two machines that compute one entry cannot mix their uploads."""
        return f"{self._key(result.entry)}/{result.digest[:32]}{ARCHIVE_SUFFIX}"

    def _receipt_key(self, entry: Path) -> str:
        return f"{self._key(entry)}/receipt.json"

    def _key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _place(folder: Path, is_here: Callable[[], bool], fill: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all, and is fetched once however many ask for it."""
    if is_here():
        return
    # Not the entry's own lock, which the step that asks may be holding.
    with entry_lock(folder.parent, f"{folder.name}.fetch"):
        if is_here():
            return
        scratch = folder.with_name(f".{folder.name}.fetching")
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            fill(scratch / "new")
            if folder.exists():
                folder.rename(scratch / "old")
            (scratch / "new").rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
