"""`schedule`: commands for incident schedules."""

from pathlib import Path
from typing import Annotated

import typer

from orca_pipeline.cli.shared import Shared, command, shared_options

app = typer.Typer(help="Work with incident schedules.", callback=shared_options, no_args_is_help=True)


@app.command()
@command
def check(
    shared: Shared,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: the `schedule` setting, or the demo's.")
    ] = None,
    schedule: Annotated[Path | None, typer.Option(metavar="FILE", help="The same as FILE, as in `build`.")] = None,
    days: Annotated[int | None, typer.Option(metavar="N", help="Check this many of its days.")] = None,
    system: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The system's description. Default: the simulated shop's.")
    ] = None,
) -> None:
    """Find unknown flags and variants, repeated ids and impossible times."""
    from orca_pipeline.recording.schedule import load_schedule, require_valid
    from orca_pipeline.recording.simulated import shop_system
    from orca_pipeline.recording.system import load_system
    from orca_pipeline.stages.pipeline import BuildRequest

    file = file or schedule or BuildRequest.afresh(shared.config, {}).settings.schedule
    loaded, catalogue = load_schedule(file, days=days), load_system(system) if system else shop_system()
    require_valid(loaded, catalogue, file)
    incidents = loaded.incidents(catalogue)
    flags = sorted({incident.fault for incident in incidents})
    shared.say(
        {
            "valid": True,
            "events": len(loaded.schedule),
            "incidents": len(incidents),
            "flags": flags,
            "days": loaded.days,
            "start_date": loaded.start_date.isoformat(),
            "time_zone": loaded.time_zone,
        },
        f"{file or 'The demo schedule'} is valid. Incidents: {len(incidents)}, flags: {len(flags)}, "
        f"days: {loaded.days}, from {loaded.start_date} in {loaded.time_zone}.",
    )
