"""`snapshot`: commands that move telemetry into and out of real OpenSearch and Prometheus."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orca_pipeline.cli.shared import Shared, command, shared_options
from orca_pipeline.errors import InputError

if TYPE_CHECKING:
    from orca_pipeline.recording.live.config import LiveSettings
    from orca_pipeline.settings import Settings

app = typer.Typer(
    help="Load telemetry into OpenSearch and Prometheus; take and restore their own snapshots.",
    callback=shared_options,
    no_args_is_help=True,
)


@app.command()
@command
def load(
    shared: Shared,
    recording: Annotated[
        str,
        typer.Argument(
            metavar="RECORDING", help="A stored recording's name, a tarball, a task, or a folder that `view` wrote."
        ),
    ],
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Leave out what ended after this. UTC unless it has an offset.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Leave out what began before this.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Do not scrub: the flags' names stay in.")] = False,
    opensearch: Annotated[
        str | None, typer.Option(metavar="URL", help="For spans and logs. Default: live.opensearch.url.")
    ] = None,
    tsdb: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Prometheus' data folder. Default: live.prometheus.tsdb_folder.")
    ] = None,
) -> None:
    """Put a recording, cut at any time, into OpenSearch and Prometheus. Run it again to resume."""
    from orca_pipeline.cli._progress import terminal_progress
    from orca_pipeline.recording.live.loading import load_recording
    from orca_pipeline.stages.loadable import open_loadable
    from orca_pipeline.stages.pipeline import Pipeline

    settings = _settings(shared)
    live = _with_opensearch(settings.live, opensearch) if opensearch else settings.live
    times = _moment(since, "--since"), _moment(until, "--until")
    with (
        terminal_progress() as progress,
        open_loadable(Pipeline(shared.data_folder(), settings, progress), recording, raw=raw) as source,
    ):
        start, cut = source.narrowed(*times)
        loaded = load_recording(source.telemetry, live, cut, since=start, tsdb=tsdb, progress=progress.working)
    first, last = (moment.isoformat() for moment in loaded.period)
    counts = ", ".join(f"{count:,} {table}" for table, count in loaded.rows.items())
    sort = ("raw " if raw else "") + ("simulated " if source.simulated else "")
    shared.say(
        {"rows": loaded.rows, "since": first, "until": last, "raw": raw, "notes": loaded.notes},
        "\n".join([f"Loaded {sort}telemetry from {first} to {last} ({counts}).", *loaded.notes]),
    )


@app.command()
@command
def take(shared: Shared) -> None:
    """Take a native snapshot of the live system's Prometheus and OpenSearch, and verify it."""
    from orca_pipeline.recording.live.snapshots import take_snapshot

    name = take_snapshot(_settings(shared).live)
    shared.say({"snapshot": name}, f"Took and verified the snapshot {name}.")


@app.command()
@command
def restore(
    shared: Shared,
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="An ORCA-bench data folder, or a recording that keeps snapshots.")
    ],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: the newest whole one.")] = None,
) -> None:
    """Restore a native snapshot into an empty OpenSearch and an empty Prometheus data folder."""
    from dataclasses import asdict

    from orca_pipeline.recording.live.restoring import restore_snapshot

    restored = restore_snapshot(folder, _settings(shared).live, name)
    shared.say(
        asdict(restored),
        f"Restored {restored.name}. Indices: {len(restored.indices)}, blocks: {restored.blocks}.\n{restored.next_step}",
    )


def _settings(shared: Shared) -> "Settings":
    from orca_pipeline.stages.pipeline import BuildRequest

    return BuildRequest.afresh(shared.config, shared.flags()).settings


def _with_opensearch(live: "LiveSettings", url: str) -> "LiveSettings":
    """Another server gets the settings' index names, but never their credentials."""
    from orca_pipeline.documents import validate
    from orca_pipeline.recording.live.config import OpenSearchEndpoint

    names = live.opensearch.model_dump(include={"span_prefix", "log_prefix", "timeout_s"}) if live.opensearch else {}
    endpoint = validate(OpenSearchEndpoint, {"url": url, **names}, "--opensearch")
    if live.opensearch and live.opensearch.url == endpoint.url:
        return live
    return live.model_copy(update={"opensearch": endpoint})


def _moment(text: str | None, option: str) -> datetime | None:
    from orca_pipeline.periods import from_micros
    from orca_pipeline.telemetry.readers.times import micros_of, parse_time

    try:
        return None if text is None else from_micros(micros_of(parse_time(text)))
    except (ValueError, OverflowError) as error:
        raise InputError(str(error), place=option) from error
