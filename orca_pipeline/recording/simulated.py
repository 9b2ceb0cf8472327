"""The simulated source: records the shop, and describes it."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa
import pyarrow.compute as pc

from orca_pipeline.errors import InputError
from orca_pipeline.periods import Period
from orca_pipeline.recording.events import Incident
from orca_pipeline.recording.recording import Recording
from orca_pipeline.recording.simulated_routine import plan_routine
from orca_pipeline.recording.system import OTEL_DEMO, Fault, System, load_system
from orca_pipeline.simulation.engine import Chunk, Simulation
from orca_pipeline.simulation.model import packaged_system
from orca_pipeline.simulation.timeline import Injection
from orca_pipeline.simulation.truth import METRIC_TRUTH, Truth
from orca_pipeline.telemetry.schema import TIMESTAMP, TableName
from orca_pipeline.telemetry.store import HOUR

MAX_LOAD = 100
# Longer chunks share the fixed cost of walking the call trees, and take more memory.
_CHUNK_HOURS = 4


def shop_system() -> System:
    """The OpenTelemetry Demo's description, with the shop's further faults in its catalogue."""
    system = load_system(OTEL_DEMO)
    further = {
        name: Fault(
            variants=tuple(fault.variants),
            services=fault.services or (fault.effects[0].service,),
            kinds=fault.kinds or (fault.effects[0].primitive,),
            description=fault.description or f"Simulated {fault.effects[0].primitive} at {fault.effects[0].at}.",
        )
        for name, fault in packaged_system(OTEL_DEMO).faults.items()
    }
    return system.model_copy(update={"faults": system.faults | further})


def record_simulated(
    incidents: Sequence[Incident],
    period: Period,
    out: Path,
    *,
    time_zone: str,
    seed: int,
    load: float = 1.0,
    progress: Callable[[str], None] | None = None,
) -> Recording:
    """Writes a recording of the shop under these incidents, with the simulator's own record of them in `truth/`."""
    if not 0 < load <= MAX_LOAD:
        raise InputError(f"the load must be above 0 and at most {MAX_LOAD} (got {load:g})")
    try:
        zone = ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"unknown time zone {time_zone!r}") from error
    start, end = (moment.astimezone(UTC) for moment in period)
    injections = [Injection(one.id, one.fault, one.variant, one.period) for one in incidents]
    shop = packaged_system(OTEL_DEMO)
    plan = plan_routine(shop, incidents, Period(start, end), seed)
    simulation = Simulation(
        shop, start, zone=zone, seed=seed, load=load, rollouts=plan.rollouts, disturbances=plan.disturbances
    )
    recording, truth, moved_series = Recording(out), Truth(out / "truth"), [METRIC_TRUTH.empty_table()]
    with recording.telemetry.writing() as write_hour:
        for hours in _chunks(start, end, max(1, int(_CHUNK_HOURS / max(load, 1)))):
            chunk = simulation.advance(min(hours[-1] + HOUR, end), injections)
            _write(chunk, hours, write_hour, truth)
            moved_series.append(chunk.truth["metrics"])
            del chunk
            if progress:
                progress(f"simulated {(simulation.now - start) / HOUR:.0f} of {(end - start) / HOUR:.0f} hours")
    truth.write_metrics(pa.concat_tables(moved_series))
    recording.finish(
        source="simulated",
        incidents=incidents,
        system=shop_system(),
        period=Period(start, end),
        time_zone=time_zone,
        changes=plan.changes,
    )
    return recording


def _chunks(start: datetime, end: datetime, hours_each: int) -> Iterator[list[datetime]]:
    first = start.replace(minute=0, second=0, microsecond=0)
    hours = [first + number * HOUR for number in range(math.ceil((end - first) / HOUR))]
    return (hours[at : at + hours_each] for at in range(0, len(hours), hours_each))


def _write(
    chunk: Chunk, hours: Sequence[datetime], write_hour: Callable[[TableName, datetime, pa.Table], None], truth: Truth
) -> None:
    def within(records: pa.Table, hour: datetime) -> pa.Table:
        if len(hours) == 1:
            return records
        start, end = pa.scalar(hour, TIMESTAMP), pa.scalar(hour + HOUR, TIMESTAMP)
        return records.filter(pc.and_(pc.greater_equal(records["time"], start), pc.less(records["time"], end)))

    for hour in hours:
        for table, records in chunk.telemetry.items():
            write_hour(table, hour, within(records, hour))
            if table != "metrics":
                truth.write_hour(table, hour, within(chunk.truth[table], hour))
