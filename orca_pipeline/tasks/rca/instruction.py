"""The page that an RCA agent gets. It is built from what an agent may be told, so a control reads like any other."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from orca_pipeline.grading.findings import KINDS
from orca_pipeline.grading.scoring import ONSET_TOLERANCE
from orca_pipeline.tasks.layout import SOURCE_MOUNT, TELEMETRY_MOUNT, EnvironmentName, Variant
from orca_pipeline.tasks.rca.clock import say_time
from orca_pipeline.tasks.rca.task import Spec
from orca_pipeline.tasks.rendering import line, template
from orca_pipeline.tasks.sql_command import DEFAULT_MAX_ROWS
from orca_pipeline.telemetry.schema import SCHEMAS

_TABLES = {table: [(field.name, field.metadata[b"doc"].decode()) for field in SCHEMAS[table]] for table in SCHEMAS}

# Spelt out, because strftime follows the machine's locale.
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def render_instruction(spec: Spec, variant: Variant = "telemetry", environment: EnvironmentName = "sql") -> str:
    local = spec.present.astimezone(ZoneInfo(spec.time_zone))
    return template("rca", "instruction.md").render(
        present_local=f"{say_time(local)} on {_DAYS[local.weekday()]} in {spec.time_zone}",
        present=_utc(spec.present),
        complaint=line(spec.complaint),
        reported=line(spec.reported_styled),
        tolerance=_minutes(spec.tolerance_minutes),
        window_start=_utc(spec.window.start),
        window_end=_utc(spec.window.end),
        view_start=_utc(spec.view.start),
        onset_tolerance=_minutes(ONSET_TOLERANCE // timedelta(minutes=1)),
        telemetry=None if variant == "source-only" else TELEMETRY_MOUNT,
        source=None if variant == "telemetry" else SOURCE_MOUNT,
        grafana=environment == "grafana",
        start_s=int(spec.view.start.timestamp()),
        present_s=int(spec.present.timestamp()),
        max_rows=DEFAULT_MAX_ROWS,
        tables=_TABLES,
        kinds=KINDS,
    )


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _minutes(count: int) -> str:
    return "1 minute" if count == 1 else f"{count} minutes"
