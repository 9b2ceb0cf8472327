"""Times `record_files` on generated OTLP JSON Lines, against merely parsing the same lines.

Usage: python benchmarks/otlp_reading.py [MEGABYTES]
"""

import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import orjson

from orca_pipeline.recording.files import record_files


def attributes(pairs):
    return [
        {"key": key, "value": {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}}
        for key, value in pairs.items()
    ]


def batch(chance, number):
    """A hundred spans of one service with eight attributes each, as a collector's file exporter writes them."""
    spans = []
    for _ in range(100):
        start = (1_776_607_200 + number) * 10**9 + chance.randrange(10**9)
        path = f"/api/products/{chance.randrange(10**6)}"
        pairs = {
            "http.request.method": "GET",
            "http.route": "/api/products/{id}",
            "url.full": f"http://frontend:8080{path}",
            "url.path": path,
            "user_agent.original": "python-requests/2.32.3",
            "session.id": chance.randbytes(16).hex(),
            "http.response.status_code": 200,
            "network.peer.port": chance.randrange(2**16),
        }
        ids = {key: chance.randbytes(size).hex() for key, size in (("traceId", 16), ("spanId", 8), ("parentSpanId", 8))}
        times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + chance.randrange(10**8))}
        spans.append({**ids, "name": "GET", "kind": 2, **times, "attributes": attributes(pairs), "status": {}})
    service = {"attributes": attributes({"service.name": f"service-{number % 15}", "host.name": "shop"})}
    return {"resourceSpans": [{"resource": service, "scopeSpans": [{"scope": {"name": "http"}, "spans": spans}]}]}


def main(megabytes):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "in")
        source.mkdir()
        (source / "events.json").write_text("[]")
        chance, number = random.Random(0), 0
        with (source / "traces.jsonl").open("wb") as file:
            while file.tell() < megabytes * 10**6:
                file.write(orjson.dumps(batch(chance, number := number + 1)) + b"\n")
        began = time.process_time()
        with (source / "traces.jsonl").open("rb") as file:
            for line in file:
                orjson.loads(line)
        parsing_s = time.process_time() - began
        began, began_wall = time.process_time(), time.perf_counter()
        spans = record_files(source, Path(scratch, "out")).info.rows["spans"]
        cpu_s, wall_s = time.process_time() - began, time.perf_counter() - began_wall
    print(f"{megabytes} MB, {spans:,} spans: {megabytes / wall_s:.0f} MB/s, {megabytes / cpu_s:.0f} MB a CPU second")
    print(f"{cpu_s / parsing_s:.1f} times the CPU of parsing alone")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
