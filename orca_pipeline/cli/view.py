"""`view`: all that a task's agent can read."""

from pathlib import Path
from typing import Annotated

import typer

from orca_pipeline.cli.shared import Shared, TaskArgument


def view(
    shared: Shared, task: TaskArgument, out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")]
) -> None:
    """Write all that a task's agent can read: its instruction, and its telemetry or alerts."""
    from orca_pipeline.publishing.revision import find_task
    from orca_pipeline.tasks.layout import is_triage
    from orca_pipeline.tasks.view import write_view
    from orca_pipeline.telemetry.store import Telemetry

    folder = find_task(task, shared.data_folder().root)
    write_view(folder, out)
    if is_triage(folder):
        said = f"Wrote {out / 'instruction.md'} and {out / 'workdir'}."
        shared.say({"task": str(folder), "path": str(out)}, said)
        return
    rows = Telemetry(out / "telemetry").rows()
    counts = ", ".join(f"{count:,} {table}" for table, count in rows.items())
    shared.say(
        {"task": str(folder), "path": str(out), "rows": rows},
        f"Wrote {out / 'instruction.md'} and {out / 'telemetry'} ({counts}).",
    )
