"""Log documents, as the OpenTelemetry Collector stores them in OpenSearch."""

from typing import Any

from orca_pipeline.telemetry.readers.intake import Intake
from orca_pipeline.telemetry.readers.times import micros_of, parse_time
from orca_pipeline.telemetry.readers.vocabulary import as_text, flattened, hex_id, json_text, severity_in, severity_of

_TIME_KEYS = ("@timestamp", "observedTimestamp", "time", "observedTime")
_BOOKKEEPING = ("instrumentationScope.", "attributes.data_stream.", "schemaUrl", "droppedAttributesCount", "flags")


def is_log(document: dict[str, Any]) -> bool:
    if "body" in document and "resource" in document:
        return True
    return any(key in document for key in _TIME_KEYS) and any(key in document for key in ("body", "severity"))


def read_log(document: dict[str, Any], intake: Intake) -> None:
    # Nesting is mixed (`resource` holds the key `service.name`), so every field is looked up by its dotted path.
    fields = flattened({key: value for key, value in document.items() if key != "body"})

    def take(*keys: str) -> list[str]:
        return [text for key in keys if (text := as_text(fields.pop(key, None)))]

    body = as_text(document.get("body"))
    # A record with no time of its own is stored with the year 1970 or 1.
    time = next((at for text in take(*_TIME_KEYS) if (at := micros_of(parse_time(text))) > 0), 0)
    levels = take("severity.number", "severityNumber", "severity.text", "severityText", "severity")
    severity = next(filter(None, map(severity_of, levels)), "") or severity_in(body)
    service, scope, trace_id, span_id = (
        next(iter(take(*keys)), "")
        for keys in (
            (
                "resource.service.name",
                "resource.attributes.service.name",
                "resource.attributes.service@name",
                "serviceName",
            ),
            ("instrumentationScope.name",),
            ("traceId",),
            ("spanId",),
        )
    )
    attributes: dict[str, Any] = {}
    resource: dict[str, Any] = {}
    for path, value in fields.items():
        if path.startswith("resource."):
            resource[path.removeprefix("resource.").removeprefix("attributes.")] = value
        elif not path.startswith(_BOOKKEEPING):
            attributes[path.removeprefix("log.attributes.").removeprefix("attributes.")] = value
    ids = hex_id(trace_id, 32), hex_id(span_id, 16)
    intake.rows["logs"].append((time, service, severity, body, scope, *ids, json_text(attributes), json_text(resource)))
