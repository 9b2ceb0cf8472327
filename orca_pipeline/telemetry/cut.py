"""Cuts a folder of telemetry down to what an observer had between two moments.

A task's image runs this same file in its first build stage, so it imports only DuckDB and the standard library.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import duckdb

_HOUR_FORMAT = "%Y-%m-%dT%H"


def cut(
    source: Path, out: Path, start: datetime, end: datetime, *, place: Callable[[Path, Path], object] = shutil.copyfile
) -> None:
    """Writes the records that began at or after `start` and were complete by `end`, in the source's layout.

    An hour that is visible as a whole goes through `place`, and any other is written anew. A table with nothing
    visible gets one file with no rows.
    """
    first, last = (f"{moment.astimezone(UTC):{_HOUR_FORMAT}}" for moment in (start, end))
    with tempfile.TemporaryDirectory() as spill, _connect(spill) as connection:
        for table in sorted({file.parent for file in source.glob("*/*.parquet")}):
            files = sorted(table.glob("*.parquet"))
            folder = out / table.name
            folder.mkdir(parents=True, exist_ok=True)
            # A span is exported when it ends.
            known_at = "end_time" if "end_time" in connection.sql(f"FROM {_read(files[0])}").columns else "time"
            visible = f"time >= TIMESTAMPTZ '{start.isoformat()}' AND {known_at} <= TIMESTAMPTZ '{end.isoformat()}'"
            for file in files:
                if first <= file.stem <= last:
                    counts = f"SELECT count(*) FILTER ({visible}), count(*) FROM {_read(file)}"
                    [(kept, total)] = connection.execute(counts).fetchall()
                    if kept and kept == total:
                        place(file, folder / file.name)
                    elif kept:
                        _rewrite(connection, file, visible, folder / file.name)
            if not any(folder.iterdir()):
                _rewrite(connection, files[0], "false", folder / f"{first}.parquet")


def _connect(spill: str) -> duckdb.DuckDBPyConnection:
    # With one thread, the same rows always give the same bytes.
    connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB", "temp_directory": spill})
    connection.execute("SET enable_progress_bar = false")
    return connection


def _rewrite(connection: duckdb.DuckDBPyConnection, file: Path, condition: str, target: Path) -> None:
    stamps = f"SELECT decode(key), decode(value) FROM parquet_kv_metadata({_pattern(file)}) ORDER BY ALL"
    metadata = ", ".join(f"{_quote(key)}: {_quote(value)}" for key, value in connection.execute(stamps).fetchall())
    options = "FORMAT parquet, COMPRESSION zstd" + (f", KV_METADATA {{{metadata}}}" if metadata else "")
    connection.execute(f"COPY (FROM {_read(file)} WHERE {condition}) TO {_quote(str(target))} ({options})")


def _read(file: Path) -> str:
    return f"read_parquet({_pattern(file)}, hive_partitioning = false)"


def _pattern(file: Path) -> str:
    # DuckDB reads a path as a glob.
    return _quote("".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(file)))


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def main() -> None:
    parser = argparse.ArgumentParser(description="Cuts a task's view out of its split's telemetry.")
    parser.add_argument("view", type=Path, help="a JSON file with `start` and `end`")
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    if not any(arguments.source.glob("*/*.parquet")):
        parser.error(f"no telemetry in {arguments.source}")
    view = json.loads(arguments.view.read_bytes())
    cut(arguments.source, arguments.out, datetime.fromisoformat(view["start"]), datetime.fromisoformat(view["end"]))


if __name__ == "__main__":
    main()
