"""Spans and logs in OTLP's JSON encoding, and the parts of it that metrics share."""

import base64
from collections.abc import Iterator
from typing import Any

from orca_pipeline.telemetry.readers.intake import Intake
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

SIGNAL_KEYS = frozenset({"resourceSpans", "resourceLogs", "resourceMetrics", "batches"})

Json = dict[str, Any]
_NOTHING: Json = {}


def attributes_of(owner: Json) -> Json:
    attributes: Json = {}
    for pair in owner.get("attributes") or ():
        # Nearly every value is text or a whole number, and this loop is much of the time that reading takes.
        wrapped = pair.get("value") or _NOTHING
        if "stringValue" in wrapped:
            attributes[pair["key"]] = wrapped["stringValue"]
        elif "intValue" in wrapped:
            attributes[pair["key"]] = int(wrapped["intValue"])
        elif isinstance(value := _value_of(wrapped), dict):
            attributes |= flattened(value, f"{pair['key']}.")
        else:
            attributes[pair["key"]] = value
    return attributes


def _value_of(wrapped: Json | None) -> Any:
    for kind, value in (wrapped or {}).items():
        if kind == "intValue":
            return int(value)
        if kind == "arrayValue":
            return [_value_of(item) for item in value.get("values") or ()]
        if kind == "kvlistValue":
            return {pair["key"]: _value_of(pair.get("value")) for pair in value.get("values") or ()}
        return value
    return None


def scopes_of(document: Json, signal: str) -> Iterator[tuple[str, Json, str, Json]]:
    """The service, its other resource attributes, the scope's name, and the scope's entry."""
    # Tempo calls its resource spans `batches`.
    for group in document.get(f"resource{signal}") or (signal == "Spans" and document.get("batches")) or ():
        resource = attributes_of(group.get("resource") or {})
        service = as_text(resource.pop("service.name", ""))
        for entry in group.get(f"scope{signal}") or group.get(f"instrumentationLibrary{signal}") or ():
            scope = entry.get("scope") or entry.get("instrumentationLibrary") or {}
            yield service, resource, scope.get("name") or "", entry


def micros(nanos: str | int | None) -> int:
    return int(nanos or 0) // 1000


def _id(given: str | None, digits: int) -> str:
    if not given:
        return ""
    if len(given) == digits and given.strip("0"):
        return given.lower()
    # Protobuf's own JSON printer writes ids in base64, where OTLP asks for hexadecimal.
    return hex_id(base64.b64decode(given).hex() if given[-1] == "=" else given, digits)


def read_spans(document: Json, intake: Intake) -> None:
    add = intake.rows["spans"].append
    for service, resource, scope, entry in scopes_of(document, "Spans"):
        resource_text = json_text(resource)
        for span in entry.get("spans") or ():
            attributes, status = attributes_of(span), span.get("status")
            if scope:
                attributes["otel.scope.name"] = scope
            events, links = span.get("events"), span.get("links")
            add(
                (
                    int(span.get("startTimeUnixNano") or 0) // 1000,
                    int(span.get("endTimeUnixNano") or 0) // 1000,
                    service,
                    span.get("name"),
                    span_kind_of(span.get("kind") or 0),
                    span_status_of(status.get("code") or 0) if status else "unset",
                    status.get("message") if status else "",
                    _id(span.get("traceId"), 32),
                    _id(span.get("spanId"), 16),
                    _id(span.get("parentSpanId"), 16),
                    json_text(attributes),
                    json_text([_event(event) for event in events]) if events else "[]",
                    json_text([_link(link) for link in links]) if links else "[]",
                    resource_text,
                )
            )


def _event(event: Json) -> Json:
    return {
        "time_us": micros(event.get("timeUnixNano")),
        "name": event.get("name", ""),
        "attributes": attributes_of(event),
    }


def _link(link: Json) -> Json:
    return {"trace_id": _id(link.get("traceId"), 32), "span_id": _id(link.get("spanId"), 16)}


def read_logs(document: Json, intake: Intake) -> None:
    add = intake.rows["logs"].append
    for service, resource, scope, entry in scopes_of(document, "Logs"):
        resource_text = json_text(resource)
        for log in entry.get("logRecords") or ():
            attributes, body = attributes_of(log), as_text(_value_of(log.get("body")))
            if event_name := log.get("eventName"):
                attributes["event.name"] = event_name
            stated = severity_of(log.get("severityNumber") or 0) or severity_of(log.get("severityText") or "")
            add(
                (
                    micros(log.get("timeUnixNano")) or micros(log.get("observedTimeUnixNano")),
                    service,
                    stated or severity_in(body),
                    body,
                    scope,
                    _id(log.get("traceId"), 32),
                    _id(log.get("spanId"), 16),
                    json_text(attributes),
                    resource_text,
                )
            )
