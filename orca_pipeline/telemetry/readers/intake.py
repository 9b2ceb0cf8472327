"""Where every reader hands in records: drops what the tables cannot hold, and counts it for the recording's notes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from orca_pipeline.telemetry.readers.vocabulary import MAX_SERVICE_CHARS, service_name
from orca_pipeline.telemetry.schema import SCHEMAS, TABLES, TIMESTAMP, UNKNOWN_SERVICE, TableName

RECORD_NOUNS: dict[TableName, str] = {"spans": "spans", "logs": "logs", "metrics": "metric samples"}
ROW_FIELDS: dict[TableName, list[str]] = {
    table: [name for name in SCHEMAS[table].names if name != "duration_ms"] for table in TABLES
}
_EMPTY = {"attributes": "{}", "resource": "{}", "events": "[]", "links": "[]", "kind": "unspecified", "status": "unset"}
_BATCH_ROWS = 4096
_YEAR_2262_US = 2**63 // 1000


class RecordSink(Protocol):
    """A `TelemetryWriter`, or whatever holds records for one."""

    def add(self, table: TableName, records: pa.Table, *, origin: int = 0) -> None: ...


class Intake:
    """Readers append to `rows` tuples in the order of `ROW_FIELDS`, or call `add` with whole columns.

    Times are microseconds since 1970, and 0 where a record has none.
    """

    def __init__(self, writer: RecordSink) -> None:
        self.rows: dict[TableName, list[tuple[Any, ...]]] = {table: [] for table in TABLES}
        self.remarks: Counter[str] = Counter()
        """How many records each remark is true of."""
        self._writer = writer
        self._origin = 0
        self._added = 0

    @property
    def received(self) -> int:
        """How many records were handed in, kept or not."""
        return self._added + sum(map(len, self.rows.values()))

    def flush_if_full(self) -> None:
        if self.received - self._added >= _BATCH_ROWS:
            self.flush()

    def next_origin(self) -> None:
        """Call after each file or query."""
        self.flush()
        self._origin += 1

    def flush(self) -> None:
        for table, rows in self.rows.items():
            if rows:
                columns = zip(ROW_FIELDS[table], zip(*rows, strict=True), strict=True)
                arrays = {name: pa.array(values, _row_type(table, name)) for name, values in columns}
                rows.clear()
                self.add(table, arrays)

    def add(self, table: TableName, given: Mapping[str, pa.Array]) -> None:
        """Text columns that are left out are empty."""
        count, noun = len(given["time"]), RECORD_NOUNS[table]
        self._added += count
        columns = {
            name: pc.fill_null(given[name], _EMPTY.get(name, ""))
            if name in given
            else pa.repeat(_EMPTY.get(name, ""), count)
            for name in ROW_FIELDS[table]
            if SCHEMAS[table].field(name).type == pa.string()
        }
        time = columns["time"] = pc.fill_null(given["time"], 0)
        keep = pc.invert(self._remark(pc.less_equal(time, 0), f"{noun} with no timestamp, dropped"))
        nameless = pc.or_(pc.equal(columns["service"], ""), pc.equal(columns["service"], UNKNOWN_SERVICE))
        self._remark(pc.and_(keep, nameless), f"{noun} with no service, kept under `{UNKNOWN_SERVICE}`")
        columns["service"] = pc.if_else(nameless, UNKNOWN_SERVICE, columns["service"])
        too_long = pc.greater(pc.utf8_length(columns["service"]), MAX_SERVICE_CHARS)
        if self._remark(too_long, f"{noun} whose service was cut to {MAX_SERVICE_CHARS} characters").true_count:
            names = columns["service"].dictionary_encode()
            columns["service"] = pa.array(map(service_name, names.dictionary.to_pylist())).take(names.indices)
        if table == "spans":
            no_id = pc.and_(keep, pc.or_(pc.equal(columns["trace_id"], ""), pc.equal(columns["span_id"], "")))
            keep = pc.and_not(keep, self._remark(no_id, "spans with no trace id or span id, dropped"))
            end = pc.fill_null(given["end_time"], 0)
            self._remark(pc.and_(keep, pc.less(end, time)), "spans with no end after their start, given no duration")
            columns["end_time"] = pc.max_element_wise(end, time)
            columns["duration_ms"] = pc.divide(
                pc.subtract(columns["end_time"], time).cast(pa.float64(), safe=False), 1000
            )
        if table == "metrics":
            columns["value"] = pc.fill_null(given["value"], float("nan"))
            no_value = pc.and_not(keep, pc.is_finite(columns["value"]))
            keep = pc.and_not(keep, self._remark(no_value, "metric samples that are NaN, infinite or empty, dropped"))
        if (latest := pc.max(columns.get("end_time", time)).as_py() or 0) > _YEAR_2262_US:
            raise ValueError(f"a time of {latest} microseconds is centuries from now; is its unit right?")
        records = pa.table(columns)
        self._writer.add(table, records.filter(keep) if keep.false_count else records, origin=self._origin)

    def _remark(self, records: pa.Array, remark: str) -> pa.Array:
        if records.true_count:
            self.remarks[remark] += records.true_count
        return records


def _row_type(table: TableName, name: str) -> pa.DataType:
    stored = SCHEMAS[table].field(name).type
    return pa.int64() if stored == TIMESTAMP else stored
