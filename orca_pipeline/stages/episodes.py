"""The stage that makes one recording's episodes for the OpenEnv environment."""

from dataclasses import replace
from pathlib import Path

from orca_pipeline.identity import digest
from orca_pipeline.stages import tasks
from orca_pipeline.stages.cache import Result, Stage, Step
from orca_pipeline.stages.flags import RESULT_FILE
from orca_pipeline.stages.pipeline import Pipeline
from orca_pipeline.stages.recordings import open_recording, open_telemetry, recorded
from orca_pipeline.tasks.environment import data_id
from orca_pipeline.tasks.episodes.episode import Episodes
from orca_pipeline.tasks.splits import split_periods

RL_EPISODES = Stage("rl_episodes", __name__, ("tasks.episodes.generate", "tasks.environment", "tasks.splits"))


def rl_episodes(pipeline: Pipeline, name: str) -> Step:
    rubrics, excluded = tasks.rubrics_of(pipeline, name), tasks.excluded_in(pipeline, name)
    data, salt = tasks.data_digest(pipeline, name), pipeline.data.salt()

    def work(out: Path) -> None:
        from orca_pipeline.tasks.episodes.generate import make_episodes

        recording, telemetry = open_recording(pipeline, name), open_telemetry(pipeline, name)
        evidence, splits = tasks.evidence_in(rubrics), split_periods(recording)
        ids = {split: data_id(data, splits, split) for split in splits}
        made = make_episodes(name, recording, telemetry, evidence, splits, data_ids=ids, excluded=excluded, secret=salt)
        made.save(out / RESULT_FILE)

    inputs = {
        "incident_run": recorded(pipeline, name).digest,
        "telemetry": data,
        "recording": name,
        "rubrics": tasks.digest_of(rubrics),
        "excluded": digest(excluded),
    }
    return replace(pipeline.step(RL_EPISODES, None, inputs, work), secret=salt)


def read_episodes(result: Result) -> Episodes:
    return Episodes.load(result.folder / RESULT_FILE)
