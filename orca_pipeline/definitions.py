"""The Dagster definitions, from one factory that the UI, the command line and tests all use."""

from pathlib import Path

import dagster as dg

from orca_pipeline.assets import automation, flags, publishing, recordings, results, review, revision
from orca_pipeline.assets.build_job import build_job
from orca_pipeline.assets.jobs import JOBS
from orca_pipeline.resources.models import model_session
from orca_pipeline.resources.pipeline import PipelineResource, logged_progress
from orca_pipeline.settings import Settings
from orca_pipeline.stages.data_folder import DataFolder
from orca_pipeline.stages.pipeline import BuildRequest, Progress


def build_definitions(data: Path, settings: Settings | None = None, **resources: object) -> dg.Definitions:
    """`settings` say what runs by itself. `resources` replace the usual ones of the same key."""
    settings = settings or Settings()

    def with_progress(progress: Progress) -> dg.Definitions:
        return build_definitions(data, settings, **resources | {"progress": progress})

    usual = {
        "pipeline": PipelineResource(data=DataFolder(data)),
        "progress": logged_progress,
        "models": model_session,
        # Results pass through the stage cache, never through Dagster.
        "io_manager": dg.mem_io_manager,
    }
    groups = (recordings, flags, revision, review, publishing, results)
    return dg.Definitions(
        assets=[asset for group in groups for asset in group.DEFINITIONS],
        jobs=[build_job(with_progress), *JOBS, publishing.JOB, results.JOB],
        schedules=automation.schedules(DataFolder(data), settings),
        sensors=[*automation.sensors(DataFolder(data), settings), *results.sensors(settings.results)],
        resources=usual | resources,
        # A process for each step would cost more than most steps do.
        executor=dg.in_process_executor,
    )


@dg.definitions
def defs() -> dg.Definitions:
    settings = BuildRequest.afresh(None, {}).settings
    return build_definitions(settings.data.resolve(), settings)
