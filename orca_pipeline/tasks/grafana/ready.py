#!/usr/bin/env python3
"""A task's health check: each of Grafana's datasources answers, and holds as many records as the view.

It runs in the agent's container, so it imports only the standard library.
"""

import argparse
import json
import math
import os
import sys
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

_TIMEOUT_S = 60
# A proxy that is meant for the agent's model must not get these requests.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _ask(datasource: str, path: str, **parameters: object) -> Any:
    url = f"{os.environ['GRAFANA_URL']}/api/datasources/proxy/uid/{datasource}/{path}"
    try:
        with _DIRECT.open(f"{url}?{urllib.parse.urlencode(parameters)}", timeout=_TIMEOUT_S) as reply:
            return json.load(reply)
    except (OSError, ValueError) as error:
        sys.exit(f"not ready: {url}: {error}")


def _samples(start_s: float, end_s: float) -> int:
    end = math.ceil(end_s)
    length = end - math.floor(start_s) + 1
    total = 0
    # Name by name: the function drops the name, and Prometheus refuses series that then look alike.
    for name in _ask("webstore-metrics", "api/v1/label/__name__/values")["data"]:
        query = f"sum(count_over_time({{__name__={json.dumps(name)}}}[{length}s]))"
        results = _ask("webstore-metrics", "api/v1/query", query=query, time=end)["data"]["result"]
        total += sum(int(float(result["value"][1])) for result in results)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description="Exits with 0 if Grafana shows the whole view.")
    parser.add_argument("expected", type=Path, help="a JSON file with `start_s`, `end_s` and `counts`")
    expected = json.loads(parser.parse_args().expected.read_bytes())
    found = {
        "spans": _ask("webstore-logs", "jaeger-main-jaeger-span-*/_count")["count"],
        "logs": _ask("webstore-logs", "otel-logs-*/_count")["count"],
        "services": len(_ask("webstore-traces", "api/services")["data"] or ()),
        "samples": _samples(expected["start_s"], expected["end_s"]),
    }
    counts = expected["counts"]
    if wrong := [
        f"{found[what]:,} {what} instead of {counts[what]:,}" for what in found if found[what] != counts[what]
    ]:
        sys.exit(f"not ready: the stores hold {', '.join(wrong)}")


if __name__ == "__main__":
    main()
