"""The part of OTLP's JSON encoding that is read. Exporters leave fields out, write null, and quote numbers."""

from typing import Any

import msgspec

Number = int | float | str


# Not pydantic: decoding straight into these takes half the time of parsing the same text into dictionaries.
class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class Value(_Message):
    string_value: Any = None
    int_value: Number | None = None
    double_value: Any = None
    bool_value: Any = None
    bytes_value: Any = None
    array_value: "Values | None" = None
    kvlist_value: "Pairs | None" = None


class Pair(_Message):
    key: str
    value: Value | None = None


class Values(_Message):
    values: list[Value | None] | None = None


class Pairs(_Message):
    values: list[Pair] | None = None


class Attributed(_Message):
    attributes: list[Pair] | None = None


class Status(_Message):
    code: int | str | None = None
    message: str | None = None


class Event(Attributed):
    time_unix_nano: Number | None = None
    name: str | None = None


class Link(_Message):
    trace_id: str | None = None
    span_id: str | None = None


class Span(Attributed):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: Number | None = None
    end_time_unix_nano: Number | None = None
    events: list[Event] | None = None
    links: list[Link] | None = None
    status: Status | None = None


class Log(Attributed):
    time_unix_nano: Number | None = None
    observed_time_unix_nano: Number | None = None
    severity_number: int | str | None = None
    severity_text: str | None = None
    body: Value | None = None
    event_name: str | None = None
    trace_id: str | None = None
    span_id: str | None = None


class Buckets(_Message):
    offset: Number = 0
    bucket_counts: list[Number] | None = None


class Quantile(_Message):
    quantile: Number = 0
    value: Number = 0


class Point(Attributed):
    """Of any kind of metric."""

    time_unix_nano: Number | None = None
    flags: Number | None = None
    as_double: Number | None = None
    as_int: Number | None = None
    count: Number = 0
    sum: Number | None = None
    quantile_values: list[Quantile] | None = None
    explicit_bounds: list[Number] | None = None
    bucket_counts: list[Number] | None = None
    scale: Number = 0
    zero_count: Number = 0
    positive: Buckets | None = None
    negative: Buckets | None = None


class Points(_Message):
    data_points: list[Point] | None = None
    is_monotonic: Any = False
    aggregation_temporality: int | str | None = None


class Metric(_Message):
    name: str
    unit: str | None = None
    gauge: Points | None = None
    sum: Points | None = None
    histogram: Points | None = None
    exponential_histogram: Points | None = None
    summary: Points | None = None


class Scope(_Message):
    name: str | None = None


class ScopeRecords(_Message):
    scope: Scope | None = None
    instrumentation_library: Scope | None = None
    spans: list[Span] | None = None
    log_records: list[Log] | None = None
    metrics: list[Metric] | None = None


class ResourceRecords(_Message):
    resource: Attributed | None = None
    scope_spans: list[ScopeRecords] | None = None
    scope_logs: list[ScopeRecords] | None = None
    scope_metrics: list[ScopeRecords] | None = None
    instrumentation_library_spans: list[ScopeRecords] | None = None
    instrumentation_library_logs: list[ScopeRecords] | None = None
    instrumentation_library_metrics: list[ScopeRecords] | None = None

    @property
    def scopes(self) -> list[ScopeRecords]:
        return [
            *(self.scope_spans or self.instrumentation_library_spans or ()),
            *(self.scope_logs or self.instrumentation_library_logs or ()),
            *(self.scope_metrics or self.instrumentation_library_metrics or ()),
        ]


class Export(_Message):
    resource_spans: list[ResourceRecords] | None = None
    resource_logs: list[ResourceRecords] | None = None
    resource_metrics: list[ResourceRecords] | None = None
    batches: list[ResourceRecords] | None = None
    """Tempo's name for the resource spans."""


SIGNAL_KEYS = frozenset(Export.__struct_encode_fields__)
