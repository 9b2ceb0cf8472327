"""Jaeger's spans, as its query API returns them and as it stores them in OpenSearch."""

from typing import Any

from orca_pipeline.telemetry.readers.intake import Intake
from orca_pipeline.telemetry.readers.vocabulary import (
    as_text,
    flattened,
    hex_id,
    json_text,
    span_kind_of,
    span_status_of,
)

Json = dict[str, Any]


def read_trace(trace: Json, intake: Intake) -> None:
    processes = trace.get("processes") or {}
    for span in trace["spans"] or ():
        read_span(span, span.get("process") or processes.get(span.get("processID")), intake)


def read_span(span: Json, process: Json | None, intake: Intake) -> None:
    process = process or {}
    tags, trace_id = _tags(span), hex_id(span.get("traceID"), 32)
    start = int(span.get("startTime") or 0) or int(span.get("startTimeMillis") or 0) * 1000
    parent_id, links = _relatives(span, trace_id)
    status = span_status_of(tags.pop("otel.status_code", ""))
    # Some tracers put the error's text in this tag; it then stays as an attribute.
    if (error := as_text(tags.get("error")).lower()) in ("true", "false"):
        del tags["error"]
    intake.rows["spans"].append(
        (
            start,
            start + int(span.get("duration") or 0),
            process.get("serviceName"),
            span["operationName"],
            span_kind_of(tags.pop("span.kind", "")),
            status if error in ("", "false") else "error",
            as_text(tags.pop("otel.status_description", "")),
            trace_id,
            hex_id(span["spanID"], 16),
            parent_id,
            json_text(tags),
            json_text([_event(log) for log in span.get("logs") or ()]),
            json_text(links),
            json_text(_tags(process)),
        )
    )


def _relatives(span: Json, trace_id: str) -> tuple[str, list[Json]]:
    """The parent is the first CHILD_OF within the trace, or failing that a FOLLOWS_FROM. The others are links."""
    references = sorted(span.get("references") or (), key=lambda reference: reference.get("refType") != "CHILD_OF")
    targets = [(hex_id(each.get("traceID"), 32) or trace_id, hex_id(each["spanID"], 16)) for each in references]
    parent_id = hex_id(span.get("parentSpanID"), 16) or next((id_ for trace, id_ in targets if trace == trace_id), "")
    others = sorted(set(targets) - {(trace_id, parent_id)})
    return parent_id, [{"trace_id": trace, "span_id": span_id} for trace, span_id in others]


def _event(log: Json) -> Json:
    fields = _pairs(log.get("fields"))
    return {"time_us": int(log.get("timestamp") or 0), "name": as_text(fields.pop("event", "")), "attributes": fields}


def _tags(owner: Json) -> Json:
    # In OpenSearch, tags may be the fields of an object, with @ for each dot.
    as_fields = {key.replace("@", "."): value for key, value in flattened(owner.get("tag") or {}).items()}
    return as_fields | _pairs(owner.get("tags"))


def _pairs(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _typed(pair.get("value"), pair.get("type")) for pair in pairs or ()}


def _typed(value: Any, kind: str | None) -> Any:
    """Older stores keep every value as text."""
    if not isinstance(value, str):
        return value
    if kind == "bool":
        return value.lower() == "true"
    return int(value) if kind == "int64" else float(value) if kind == "float64" else value
