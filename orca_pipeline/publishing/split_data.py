"""One split's telemetry as a folder of its own, which is also the build context of the split's data image."""

import os
import shutil
from datetime import UTC
from pathlib import Path

from orca_pipeline.periods import Period
from orca_pipeline.tasks.environment import data_dockerfile
from orca_pipeline.telemetry.cut import cut
from orca_pipeline.telemetry.schema import SCHEMAS, TABLES
from orca_pipeline.telemetry.store import Telemetry, write_parquet


def write_split_data(telemetry: Telemetry, period: Period, data_id: str, out: Path) -> None:
    cut(telemetry.root, out, *period, place=_link_or_copy)
    for table in TABLES:
        # A view is cut with no schema at hand, so a signal that was never recorded needs a file that has the columns.
        if not Telemetry(out).files(table):
            hour = f"{period.start.astimezone(UTC):%Y-%m-%dT%H}"
            write_parquet(table, SCHEMAS[table].empty_table(), out / table / f"{hour}.parquet")
    (out / "Dockerfile").write_bytes(data_dockerfile(data_id))


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
