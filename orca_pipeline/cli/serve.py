"""`serve`: a revision's episodes as an OpenEnv environment."""

from contextlib import suppress
from typing import Annotated

import typer

from orca_pipeline.cli._options import RevisionArgument, SplitChoice
from orca_pipeline.cli.shared import Shared


def serve(
    shared: Shared,
    revision: RevisionArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 for any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    split: Annotated[
        SplitChoice, typer.Option(case_sensitive=False, help="The one split to serve.")
    ] = SplitChoice.public,
    max_clients: Annotated[
        int | None, typer.Option(min=1, help="How many may be connected at once. Default: 64.")
    ] = None,
) -> None:
    """Serve a revision's episodes as an OpenEnv environment, with a page to play them on."""
    from orca_pipeline.publishing.revision import find_revision
    from orca_pipeline.serving.catalogue import DEFAULT_MAX_CLIENTS
    from orca_pipeline.serving.export import open_split
    from orca_pipeline.serving.extra import require_openenv
    from orca_pipeline.serving.network import run_server

    require_openenv()
    library, origin = open_split(find_revision(revision, shared.data_folder().root), split.value)

    def ready(url: str) -> None:
        lines = [
            f"Serving {origin.describe(library)}",
            f"Clients connect to {url}. Play at {url}/web/. Ctrl-C stops it.",
        ]
        if split is SplitChoice.private:
            lines.append("Whoever can reach this server can work out the private answers by replaying episodes.")
        document = {"url": url, "revision": origin.revision, "split": origin.split, "episodes": len(library.episodes)}
        shared.say(document, "\n".join(lines))

    with suppress(KeyboardInterrupt):
        run_server(library, origin, host, port, ready=ready, max_clients=max_clients or DEFAULT_MAX_CLIENTS)
