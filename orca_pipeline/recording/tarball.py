"""A recording as one file: tar with zstd, opening with a manifest of every member's size and checksum."""

import hashlib
import io
import re
import tarfile
import uuid
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import IO

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from pydantic import Field

from orca_pipeline.documents import FORMAT_VERSION, MAX_DOCUMENT_BYTES, Model, Stored, validate
from orca_pipeline.errors import InputError
from orca_pipeline.identity import file_digest
from orca_pipeline.recording.events import EventLog
from orca_pipeline.recording.folder import is_companion, list_files
from orca_pipeline.recording.recording import Recording, RecordingInfo
from orca_pipeline.recording.system import System
from orca_pipeline.telemetry.readers.streams import head_of, open_plain
from orca_pipeline.telemetry.schema import SCHEMAS, TABLES
from orca_pipeline.telemetry.store import hour_of

MANIFEST = "manifest.json"
MAX_SNAPSHOT_BYTES = 256 * 2**30

# recording.json marks a recording whole, so it comes last.
_DOCUMENTS: dict[str, type[Stored]] = {"events.json": EventLog, "system.json": System, "recording.json": RecordingInfo}
_HOUR_FILE = re.compile(rf"telemetry/({'|'.join(TABLES)})/\d{{4}}-\d\d-\d\dT\d\d\.parquet", re.ASCII)
_BLOCK = tarfile.BLOCKSIZE
_CHUNK_BYTES = 2**20


class Member(Model):
    size_bytes: int = Field(ge=0)
    sha256: str


class Manifest(Stored):
    files: dict[str, Member]


def write_tarball(recording: Recording, file: Path) -> None:
    """Equal recordings give equal bytes. Only the raw telemetry and the three JSON files go in."""
    hours = [path for table in TABLES for path in recording.telemetry.files(table)]
    paths = [*hours, *(recording.folder / name for name in _DOCUMENTS)]
    members = {path.relative_to(recording.folder).as_posix(): path for path in paths}
    listed = {name: Member(size_bytes=path.stat().st_size, sha256=file_digest(path)) for name, path in members.items()}
    manifest = Manifest(files=listed).model_dump_json(indent=2).encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        # Parquet is compressed already, so a higher level would only cost time.
        with (
            zstandard.ZstdCompressor(level=1, write_checksum=True).stream_writer(unfinished.open("wb")) as stream,
            tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_CHUNK_BYTES) as tar,
        ):
            tar.addfile(_header(MANIFEST, len(manifest)), io.BytesIO(manifest))
            for name, path in members.items():
                with path.open("rb") as content:
                    tar.addfile(_header(name, listed[name].size_bytes), content)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def _header(name: str, size_bytes: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size = size_bytes
    return header


def is_tarball(file: Path) -> bool:
    return head_of(file)[257:262] == b"ustar"


def read_snapshot(snapshot: Path, out: Path) -> Recording:
    """Copies a tarball, or a folder that one was unpacked into, to `out`, checking everything on the way."""
    members = _folder_members(snapshot) if snapshot.is_dir() else _tar_members(snapshot)
    staged = out / ".unchecked"
    with closing(members):
        awaited = _read_manifest(next(members, None), snapshot).files.copy()
        for name, size_bytes, content in members:
            if name not in awaited:
                raise InputError("not in the manifest, or there twice", file=snapshot, place=name[:200])
            _copy(content, size_bytes, awaited.pop(name), staged / name, snapshot, name)
    if awaited:
        raise InputError("in the manifest, but missing", file=snapshot, place=min(awaited))
    _check_recording(Recording(staged), snapshot)
    for name in ("telemetry", *_DOCUMENTS):
        if (staged / name).exists():
            (staged / name).rename(out / name)
    staged.rmdir()
    return Recording(out)


_Members = Generator[tuple[str, int, IO[bytes]], None, None]


def _tar_members(file: Path) -> _Members:
    """Reads header by header: `tarfile` would load an extended header of any size before it could be refused."""
    with open_plain(file) as stream:
        while (block := stream.read(_BLOCK)).strip(b"\0"):
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except tarfile.HeaderError as error:
                raise InputError(f"the file is damaged or cut short ({error})", file=file) from error
            if header.type != tarfile.REGTYPE:
                cause = "a link or other special entry; a snapshot holds plain files only"
                raise InputError(f"{cause}. If this is not a snapshot, unpack it first", file=file, place=header.name)
            yield header.name, header.size, stream
            stream.read(-header.size % _BLOCK)


def _folder_members(folder: Path) -> _Members:
    files = list_files(folder).files
    for name in sorted(files, key=lambda name: name != MANIFEST):
        if is_companion(name):
            continue
        if not files[name].is_file() or files[name].resolve() != folder.resolve() / name:
            raise InputError("a link or other special entry; a snapshot holds plain files only", file=files[name])
        with files[name].open("rb") as content:
            yield name, files[name].stat().st_size, content


def _read_manifest(first: tuple[str, int, IO[bytes]] | None, snapshot: Path) -> Manifest:
    if first is None or first[0] != MANIFEST or not 0 <= first[1] <= MAX_DOCUMENT_BYTES:
        cause = f"not a snapshot, which opens with a {MANIFEST} of at most {MAX_DOCUMENT_BYTES // 2**20} MiB"
        raise InputError(f"{cause}; unpack other archives first", file=snapshot)
    try:
        document = orjson.loads(first[2].read(first[1]))
    except orjson.JSONDecodeError as error:
        raise InputError(f"the file is damaged ({error})", file=snapshot, place=MANIFEST) from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"format version {version} needs a newer orca-pipeline", file=snapshot)
    manifest = validate(Manifest, document, snapshot, MANIFEST)
    for name, member in manifest.files.items():
        if name not in _DOCUMENTS and not _HOUR_FILE.fullmatch(name):
            raise InputError("not a path within a recording", file=snapshot, place=name[:200])
        if name in _DOCUMENTS and member.size_bytes > MAX_DOCUMENT_BYTES:
            raise InputError(f"larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB", file=snapshot, place=name)
    if sum(member.size_bytes for member in manifest.files.values()) > MAX_SNAPSHOT_BYTES:
        raise InputError(f"unpacks to more than the limit of {MAX_SNAPSHOT_BYTES // 2**30} GiB", file=snapshot)
    return manifest


def _copy(content: IO[bytes], size_bytes: int, listed: Member, target: Path, snapshot: Path, name: str) -> None:
    if size_bytes != listed.size_bytes:
        cause = f"has {size_bytes:,} bytes, but the manifest says {listed.size_bytes:,}"
        raise InputError(cause, file=snapshot, place=name)
    target.parent.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256()
    with target.open("wb") as copy:
        while chunk := content.read(min(_CHUNK_BYTES, size_bytes - copy.tell())):
            checksum.update(chunk)
            copy.write(chunk)
    if checksum.hexdigest() != listed.sha256:
        raise InputError("its checksum is not the manifest's; the snapshot is damaged", file=snapshot, place=name)


def _check_recording(recording: Recording, snapshot: Path) -> None:
    """Checksums show that nothing changed on the way, not that a recording was packed."""
    for name, schema in _DOCUMENTS.items():
        try:
            schema.load(recording.folder / name)
        except InputError as error:
            raise InputError(error.cause, file=snapshot, place=", ".join(filter(None, (name, error.place)))) from error
    for table in TABLES:
        for file in recording.telemetry.files(table):
            try:
                hour_of(file)
                if not pq.read_schema(file).equals(SCHEMAS[table]):
                    raise ValueError("its columns are different")
            except (ValueError, OSError, pa.ArrowException) as error:
                place = f"telemetry/{table}/{file.name}"
                raise InputError(f"not an hour of {table} ({error})", file=snapshot, place=place) from error
    if recording.telemetry.rows() != recording.info.rows:
        raise InputError("its row counts are not those of the telemetry", file=snapshot, place="recording.json")
