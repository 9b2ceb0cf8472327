"""Reproducible tar files as streams, which can be hashed or sent without being stored."""

import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

_CHUNK_BYTES = 2**20


def tar_stream(files: Mapping[str, Path | bytes]) -> Iterator[bytes]:
    """Only names and contents count: each entry is root's, readable by all, and dated 1970."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
    for name in sorted({*folders, *files}):
        entry, content = tarfile.TarInfo(name), files.get(name, b"")
        entry.type, entry.mode = (tarfile.DIRTYPE, 0o755) if name in folders else (tarfile.REGTYPE, 0o644)
        entry.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
        # An empty chunk would end an HTTP body.
        if entry.size:
            yield from [content] if isinstance(content, bytes) else file_stream(content)
        if padding := -entry.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def file_stream(file: Path) -> Iterator[bytes]:
    with file.open("rb") as source:
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk
