"""A revision's two CSV files, safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from orca_pipeline.publishing.manifest import TaskRecord
from orca_pipeline.tasks.rca.rendering import utc
from orca_pipeline.tasks.rca.task import Rejection
from orca_pipeline.tasks.rca.writer import package_name

TASK_COLUMNS = (
    "task_id", "package_name", "qid", "granularity", "section", "phrasing", "ttd_minutes", "offset_minutes",
    "range_window", "broad_category", "reported_period_start", "reported_period_end", "reported_correctly_specified",
    "user_facing_issue", "reported_styled", "reported", "current", "incident_time", "quiet_window_start",
    "quiet_window_end", "flag", "root_causes", "snapshot_name", "no_incident",
    "split", "difficulty", "path",
)  # fmt: skip

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def tasks_sheet(records: Iterable[tuple[str, TaskRecord]], org: str) -> bytes:
    """Takes each record with its id in the revision."""
    return _sheet(TASK_COLUMNS, (_task_row(task_id, record, org) for task_id, record in records))


def rejected_sheet(rejections: Iterable[Rejection]) -> bytes:
    return _sheet(tuple(Rejection.model_fields), (rejection.model_dump().values() for rejection in rejections))


def _task_row(task_id: str, record: TaskRecord, org: str) -> list[object]:
    task = record.task
    reported_start, reported_end = task.reported_period or (None, None)
    quiet_start, quiet_end = task.quiet_window or (None, None)
    renamed = {
        "task_id": task_id,
        "package_name": package_name(org, record.written.name),
        "reported_period_start": reported_start,
        "reported_period_end": reported_end,
        "user_facing_issue": task.complaint,
        "current": task.present,
        "incident_time": utc(task.incident_time),
        "quiet_window_start": quiet_start,
        "quiet_window_end": quiet_end,
        "root_causes": ";".join(cause.fault for cause in task.causes),
        "snapshot_name": task.recording,
        "no_incident": task.is_control,
        "path": record.written.path,
    }
    return [renamed[column] if column in renamed else getattr(task, column) for column in TASK_COLUMNS]


def _sheet(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
