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


def build_definitions(data: DataFolder | Path, settings: Settings | None = None, **resources: object) -> dg.Definitions:
    """`settings` say what runs by itself. `resources` replace the usual ones of the same key."""
    settings = settings or Settings()
    folder = data if isinstance(data, DataFolder) else DataFolder(data, settings.cluster)

    def with_progress(progress: Progress) -> dg.Definitions:
        return build_definitions(folder, settings, **resources | {"progress": progress})

    usual = {
        "pipeline": PipelineResource(data=folder),
        "progress": logged_progress,
        "models": model_session,
        # Results pass through the stage cache, never through Dagster.
        "io_manager": dg.mem_io_manager,
    }
    # A process for each step would cost more than most steps do.
    executor = dg.in_process_executor
    if folder.cluster:
        from orca_pipeline.assets.executor import cluster_executor, no_outputs

        progress = resources.get("progress")
        executor = cluster_executor(folder, progress if isinstance(progress, Progress) else Progress())
        usual["io_manager"] = no_outputs
    groups = (recordings, flags, revision, review, publishing, results)
    return dg.Definitions(
        assets=[asset for group in groups for asset in group.DEFINITIONS],
        jobs=[build_job(with_progress), *JOBS, publishing.JOB, results.JOB],
        schedules=automation.schedules(folder, settings),
        sensors=[*automation.sensors(folder, settings), *results.sensors(settings.results)],
        resources=usual | resources,
        executor=executor,
    )


@dg.definitions
def defs() -> dg.Definitions:
    settings = BuildRequest.afresh(None, {}).settings
    return build_definitions(settings.data.resolve(), settings)
