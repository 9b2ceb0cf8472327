"""`audit`: the gates that a revision must pass, and the blind baselines."""

from typing import Annotated

import typer

from orca_pipeline.cli._options import RevisionArgument
from orca_pipeline.cli.shared import Shared


def audit(
    shared: Shared,
    revision: RevisionArgument,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="Also cut this many tasks' views for real.")] = 1,
) -> None:
    """Check that a revision's tasks can be solved, cannot be gamed, and give nothing away."""
    from orca_pipeline.cli._progress import terminal_progress
    from orca_pipeline.publishing.audit.run import audit_revision
    from orca_pipeline.publishing.audit.text import describe_audit
    from orca_pipeline.publishing.revision import find_revision

    found = find_revision(revision, shared.data_folder().root)
    with terminal_progress() as progress:
        report = audit_revision(found, sample=sample, working=progress.working)
    shared.say(report.model_dump(mode="json"), describe_audit(report))
    if not report.passed:
        raise typer.Exit(1)
