"""The templates of a task's Markdown files."""

from datetime import UTC, datetime
from functools import cache

import jinja2

from orca_pipeline.tasks.environment import packaged


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def line(text: object) -> str:
    """Text from elsewhere, on one line, so that it cannot open a section of its own."""
    return " ".join(str(text).split())


@cache
def template(folder: str, name: str) -> jinja2.Template:
    """`folder` is that of a kind of task, such as `rca`."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(utc=utc, line=line)
    return environment.from_string(packaged(f"tasks/{folder}/templates/{name}.jinja").decode())
