"""A triage task's prompt. It is the same for every scenario but for its numbers and times, so it hints at no answer."""

from functools import cache

import jinja2

from orca_pipeline.grading.triage import TriageKey
from orca_pipeline.periods import Period
from orca_pipeline.recording.recording import Source
from orca_pipeline.tasks.environment import packaged
from orca_pipeline.tasks.rca.rendering import utc


def render_instruction(key: TriageKey, period: Period, source: Source) -> str:
    return _template().render(
        pages=len(key.labels),
        miss_budget=key.miss_budget,
        f1_threshold=key.f1_threshold,
        period=period,
        simulated=source == "simulated",
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(utc=utc)
    return environment.from_string(packaged("tasks/triage/templates/instruction.md.jinja").decode())
