"""`ui`: Dagster's webserver and daemon over the data folder."""

import json
import os
import signal
import socket
import sys
from typing import Annotated

import typer

from orca_pipeline.cli.shared import Shared, shown
from orca_pipeline.errors import InputError


def ui(
    shared: Shared,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
    host: Annotated[str, typer.Option(help="The address to listen on. The UI has no login.")] = "127.0.0.1",
) -> None:
    """Start the Dagster UI and daemon over the same data."""
    from orca_pipeline.resources.instance import LOCATION, open_instance

    data = shared.data_folder()
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"cannot listen there ({str(error.strerror).partition(' (')[0]}); try another --port",
            place=f"{host}:{port}",
        ) from error
    open_instance(data).dispose()
    url = f"http://{host}:{port}"
    first_step = "" if data.last_build() else " Nothing is built yet: launch the build job, under Jobs."
    text = f"Starting the UI at {url} over {shown(data.root)}; Ctrl-C stops it.{first_step}"
    print(json.dumps({"url": url, "data": shown(data.root)}) if shared.json else text, flush=True)

    environment = os.environ | {"ORCA_DATA": str(data.root)}
    if shared.config:
        environment["ORCA_CONFIG"] = str(shared.config.resolve())
    # Dagster takes over this process, so signals reach it. Its log goes to standard error.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Dagster handles SIGTERM as it finds SIGINT handled, and a script's background job ignores that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = ["--module-name", LOCATION, "--host", host, "--port", str(port), "--log-level", "warning"]
    python = [sys.executable, "-W", "ignore"]  # Or it advises `dg dev`, which is another package.
    os.execve(sys.executable, [*python, "-m", "dagster", "dev", *options], environment)
