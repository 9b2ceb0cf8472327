"""Spans and logs in OTLP's JSON encoding, and the parts of it that metrics share."""

import base64
from collections.abc import Iterator
from typing import Any

from orca_pipeline.telemetry.readers.intake import Intake
from orca_pipeline.telemetry.readers.otlp_schema import (
    Attributed,
    Event,
    Export,
    Link,
    Number,
    ResourceRecords,
    ScopeRecords,
    Value,
)
from orca_pipeline.telemetry.readers.vocabulary import (
    as_text,
    flattened,
    hex_id,
    json_text,
    severity_in,
    severity_of,
    span_kind_of,
    span_status_of,
)

Json = dict[str, Any]
_NOTHING = Value()


def attributes_of(owner: Attributed) -> Json:
    attributes: Json = {}
    for pair in owner.attributes or ():
        # Nearly every value is text or a whole number, and this loop is much of the time that reading takes.
        wrapped = pair.value or _NOTHING
        if (text := wrapped.string_value) is not None:
            attributes[pair.key] = text
        elif (number := wrapped.int_value) is not None:
            attributes[pair.key] = int(number)
        elif isinstance(value := _value_of(wrapped), dict):
            attributes |= flattened(value, f"{pair.key}.")
        else:
            attributes[pair.key] = value
    return attributes


def _value_of(wrapped: Value | None) -> Any:
    if wrapped is None:
        return None
    if wrapped.int_value is not None:
        return int(wrapped.int_value)
    if wrapped.array_value:
        return [_value_of(item) for item in wrapped.array_value.values or ()]
    if wrapped.kvlist_value:
        return {pair.key: _value_of(pair.value) for pair in wrapped.kvlist_value.values or ()}
    for plain in (wrapped.string_value, wrapped.double_value, wrapped.bool_value):
        if plain is not None:
            return plain
    return wrapped.bytes_value


def scopes_of(groups: list[ResourceRecords] | None) -> Iterator[tuple[str, Json, str, ScopeRecords]]:
    """The service, its other resource attributes, the scope's name, and the scope's records."""
    for group in groups or ():
        resource = attributes_of(group.resource) if group.resource else {}
        service = as_text(resource.pop("service.name", ""))
        for records in group.scopes:
            scope = records.scope or records.instrumentation_library
            yield service, resource, (scope and scope.name) or "", records


def micros(nanos: Number | None) -> int:
    return int(nanos or 0) // 1000


def _id(given: str | None, digits: int) -> str:
    if not given:
        return ""
    if len(given) == digits and given.strip("0"):
        return given.lower()
    # Protobuf's own JSON printer writes ids in base64, where OTLP asks for hexadecimal.
    return hex_id(base64.b64decode(given).hex() if given[-1] == "=" else given, digits)


def read_spans(export: Export, intake: Intake) -> None:
    add = intake.rows["spans"].append
    for service, resource, scope, records in scopes_of(export.resource_spans or export.batches):
        resource_text = json_text(resource)
        for span in records.spans or ():
            attributes, status = attributes_of(span), span.status
            if scope:
                attributes["otel.scope.name"] = scope
            add(
                (
                    int(span.start_time_unix_nano or 0) // 1000,
                    int(span.end_time_unix_nano or 0) // 1000,
                    service,
                    span.name,
                    span_kind_of(span.kind or 0),
                    span_status_of(status.code) if status and status.code else "unset",
                    status.message if status else "",
                    _id(span.trace_id, 32),
                    _id(span.span_id, 16),
                    _id(span.parent_span_id, 16),
                    json_text(attributes),
                    json_text([_event(event) for event in span.events]) if span.events else "[]",
                    json_text([_link(link) for link in span.links]) if span.links else "[]",
                    resource_text,
                )
            )


def _event(event: Event) -> Json:
    return {"time_us": micros(event.time_unix_nano), "name": event.name or "", "attributes": attributes_of(event)}


def _link(link: Link) -> Json:
    return {"trace_id": _id(link.trace_id, 32), "span_id": _id(link.span_id, 16)}


def read_logs(export: Export, intake: Intake) -> None:
    add = intake.rows["logs"].append
    for service, resource, scope, records in scopes_of(export.resource_logs):
        resource_text = json_text(resource)
        for log in records.log_records or ():
            attributes, body = attributes_of(log), as_text(_value_of(log.body))
            if log.event_name:
                attributes["event.name"] = log.event_name
            stated = severity_of(log.severity_number or 0) or severity_of(log.severity_text or "")
            add(
                (
                    micros(log.time_unix_nano) or micros(log.observed_time_unix_nano),
                    service,
                    stated or severity_in(body),
                    body,
                    scope,
                    _id(log.trace_id, 32),
                    _id(log.span_id, 16),
                    json_text(attributes),
                    resource_text,
                )
            )
