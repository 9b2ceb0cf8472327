"""`diff`: what changed between two revisions, and why."""

from typing import Annotated

import typer

from orca_pipeline.cli.shared import Shared


def diff(
    shared: Shared,
    before: Annotated[str, typer.Argument(metavar="REVISION", help="The earlier one's folder, tag or id.")],
    after: Annotated[str, typer.Argument(metavar="REVISION", help="The later one's.")],
    everything: Annotated[bool, typer.Option("--all", help="Name every task and file, not the first few.")] = False,
) -> None:
    """Show the tasks added, removed and changed, and the stage and input that caused each."""
    from orca_pipeline.publishing.diff import diff_revisions
    from orca_pipeline.publishing.diff_text import render_diff
    from orca_pipeline.publishing.revision import find_revision

    data = shared.data_folder().root
    found = diff_revisions(find_revision(before, data), find_revision(after, data))
    shared.say(found.model_dump(mode="json"), render_diff(found, everything=everything))
