"""Whether each task's evidence can be had from its own view.

A query that reads only its two windows gives the same figures in every view that holds them. So it runs once, on a
sorted copy in memory of what it can read. Any other query runs in each view that cites it.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import duckdb

from orca_pipeline.curation.measuring import Figures
from orca_pipeline.periods import Period
from orca_pipeline.publishing.audit.folders import Contents, TaskFolder, each
from orca_pipeline.publishing.audit.report import CheckResult
from orca_pipeline.tasks.rca.key import ShownItem
from orca_pipeline.telemetry import sql
from orca_pipeline.telemetry.schema import KNOWN_AT, SCHEMAS, TABLES, TableName
from orca_pipeline.telemetry.store import Telemetry

_TEXT = r"'(?:[^']|'')*'"
_READ = re.compile(
    rf"{_TEXT}|\b(?P<table>(?i:spans|logs|metrics))\b(?: WHERE time >= TIMESTAMPTZ '(?P<start>[^']+)'"
    rf" AND (?P<known_at>\w+) <= TIMESTAMPTZ '(?P<end>[^']+)'(?: AND (?P<only>(?:service|name) = {_TEXT})(?! \|\|))?)?"
)
_ORDER: dict[TableName, str] = {"spans": "service, name, time", "logs": "service, time", "metrics": "name, service"}
_RELATIVE_TOLERANCE = 2e-5  # Figures have six digits, and the order of a sum can move the last.

_Outcome = Figures | str
"""Or why the query did not run."""


class _Read(NamedTuple):
    """One place where a query reads a table."""

    table: TableName
    period: Period
    only: str
    """A further condition, on the service or the name."""


class _Batch(NamedTuple):
    """Queries that share a connection: those of one incident, or those that need the whole of one view."""

    data: Path
    incident: str = ""
    view: Period | None = None


@lru_cache(maxsize=8192)
def _reads(query: str) -> tuple[_Read, ...] | None:
    """None unless every mention of a table comes with bounds in time."""
    if re.search(r"(?i)\bOR\b|--|/\*", re.sub(_TEXT, "", query)):
        return None
    reads = []
    for match in _READ.finditer(query):
        if match["table"]:
            table = next(table for table in TABLES if table == match["table"].lower())
            if match["known_at"] != KNOWN_AT[table]:
                return None
            period = Period(datetime.fromisoformat(match["start"]), datetime.fromisoformat(match["end"]))
            reads.append(_Read(table, period, match["only"] or "true"))
    return tuple(reads)


def check_evidence(contents: Contents, pool: Executor) -> CheckResult:
    cited: dict[_Batch, dict[str, list[tuple[str, ShownItem]]]] = {}

    def collect(task: TaskFolder) -> Iterator[str]:
        yield from _causes_without_evidence(task, contents)
        view = task.view.period
        for incident, items in task.evidence.items.items():
            for item in items:
                reads = _reads(item.query)
                periods = [item.window.baseline, item.window.observed, *(read.period for read in reads or ())]
                if reads == ():
                    yield f"the query of {item.id} reads no telemetry"
                elif not all(map(view.covers, periods)):
                    yield f"the query of {item.id} reads time outside the view"
                else:
                    batch = _Batch(task.data, incident) if reads else _Batch(task.data, view=view)
                    cited.setdefault(batch, {}).setdefault(item.query, []).append((task.path, item))

    failures = list(each(contents.answered, collect))
    batches = sorted(cited, key=lambda batch: -len(cited[batch]))
    for batch, outcomes in zip(batches, pool.map(lambda batch: _run(batch, list(cited[batch])), batches), strict=True):
        for citations, outcome in zip(cited[batch].values(), outcomes, strict=True):
            for path, item in citations:
                stated = (item.baseline, item.observed)
                if isinstance(outcome, str):
                    failures.append((path, f"the query of {item.id} does not run: {outcome}"))
                elif not all(map(_agree, outcome, stated)):
                    failures.append((path, f"the query of {item.id} gives {outcome}, not {stated}"))
    return CheckResult.of("evidence_holds", len(contents.answered), failures)


def _causes_without_evidence(task: TaskFolder, contents: Contents) -> Iterator[str]:
    incidents = {incident.id: incident for each in contents.recordings_of(task) for incident in each.incidents}
    shown = [incidents[step] for step, items in task.evidence.items.items() if items and step in incidents]
    for cause in task.key.required:
        # A ramp is named after its first step, and any later one may be what shows.
        first = incidents.get(cause.id)
        if not (first and any(step.fault == first.fault and step.start >= first.start for step in shown)):
            yield f"the cause {cause.id} has no evidence"


def _agree(found: float | None, stated: float | None) -> bool:
    if found is None or stated is None:
        return found is stated
    return math.isclose(found, stated, rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-12)


def _run(batch: _Batch, queries: Sequence[str]) -> list[_Outcome]:
    telemetry = Telemetry(batch.data)
    try:
        with telemetry.connect(batch.view) if batch.view else sql.connect() as connection:
            connection.execute("SET threads = 1")
            if batch.view:
                files = (file for table in TABLES for file in telemetry.files(table, batch.view))
                connection.execute(f"SET allowed_paths = [{', '.join(map(sql.literal, files))}]")
            else:
                _copy(connection, telemetry, queries)
            # The queries come from the revision's files, so they get the three tables and nothing else.
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            return [_figures(connection, query) for query in queries]
    except duckdb.Error as error:
        return [f"its telemetry cannot be read ({type(error).__name__})"] * len(queries)


def _copy(connection: sql.Connection, telemetry: Telemetry, queries: Sequence[str]) -> None:
    # Small row groups of sorted rows let a query skip the services that it does not ask about.
    connection.execute("ATTACH ':memory:' AS copies (ROW_GROUP_SIZE 2048); USE copies")
    for table in TABLES:
        reads = [(query, read) for query in queries for read in _reads(query) or () if read.table == table]
        if not reads:
            continue
        words = {word for query in {query for query, _ in reads} for word in re.findall(r"\w+", query.lower())}
        columns = ", ".join(name for name in SCHEMAS[table].names if name in words or name in _ORDER[table])
        only = " OR ".join(sorted({read.only for _, read in reads}))
        rows = " UNION ALL ".join(
            f"SELECT {columns} FROM ({telemetry.select(table, period)}) WHERE {only}"
            for period in _joined(read.period for _, read in reads)
        )
        connection.execute(f"CREATE TABLE {table} AS FROM ({rows}) ORDER BY {_ORDER[table]}")


def _joined(periods: Iterable[Period]) -> list[Period]:
    joined: list[Period] = []
    for period in sorted(set(periods)):
        if joined and period.start <= joined[-1].end:
            joined[-1] = Period(joined[-1].start, max(joined[-1].end, period.end))
        else:
            joined.append(period)
    return joined


def _figures(connection: sql.Connection, query: str) -> _Outcome:
    try:
        statements = connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            return "it is not one SELECT"
        [(baseline, observed)] = connection.execute(statements[0]).fetchmany(2)
        return _finite(baseline), _finite(observed)
    except duckdb.Error as error:
        return str(error).partition("\n")[0][:200]
    except (ValueError, TypeError):
        return "it does not give one row of two figures"


def _finite(figure: float | None) -> float | None:
    return float(figure) if figure is not None and math.isfinite(figure) else None
