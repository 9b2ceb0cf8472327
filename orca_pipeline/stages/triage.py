"""The stage that makes one recording's alert-triage tasks."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from orca_pipeline.documents import Stored
from orca_pipeline.identity import digest
from orca_pipeline.stages import tasks
from orca_pipeline.stages.cache import Result, Stage, Step
from orca_pipeline.stages.flags import RESULT_FILE
from orca_pipeline.stages.pipeline import Pipeline
from orca_pipeline.stages.recordings import open_recording, open_telemetry, recorded
from orca_pipeline.tasks.rejection import Rejection
from orca_pipeline.tasks.splits import split_periods
from orca_pipeline.tasks.triage.writer import write_triage_tasks

TRIAGE_TASKS = Stage("triage_tasks", __name__, ("tasks.triage", "tasks.splits"))


class TriageSummary(Stored):
    """What the task folders do not say."""

    rules: int
    pages_by_class: dict[str, int]
    pages_left_out: dict[str, int]
    """By why the five files could not decide them."""
    rejected: tuple[Rejection, ...]


def triage_tasks(pipeline: Pipeline, name: str) -> Step:
    rubrics, excluded = tasks.rubrics_of(pipeline, name), tasks.excluded_in(pipeline, name)
    salt, org = pipeline.data.salt(), pipeline.settings.org

    def work(out: Path) -> None:
        from orca_pipeline.tasks.triage.planning import plan_scenarios

        recording, telemetry = open_recording(pipeline, name), open_telemetry(pipeline, name)
        evidence, splits = tasks.evidence_in(rubrics), split_periods(recording)
        planned = plan_scenarios(name, recording, telemetry, evidence, splits, excluded=excluded, secret=salt)
        write_triage_tasks(planned.scenarios, out, salt=salt, org=org, source=recording.info.source)
        classes = Counter(kind for scenario in planned.scenarios for kind in scenario.key.classes.values())
        TriageSummary(
            rules=len(recording.system.alerts),
            pages_by_class=dict(sorted(classes.items())),
            pages_left_out=planned.left_out,
            rejected=planned.rejected,
        ).save(out / RESULT_FILE)

    inputs = {
        "incident_run": recorded(pipeline, name).digest,
        "telemetry": tasks.data_digest(pipeline, name),
        "recording": name,
        "rubrics": tasks.digest_of(rubrics),
        "excluded": digest(excluded),
        "org": org,
    }
    return replace(pipeline.step(TRIAGE_TASKS, None, inputs, work), secret=salt)


def read_summary(result: Result) -> TriageSummary:
    return TriageSummary.load(result.folder / RESULT_FILE)
