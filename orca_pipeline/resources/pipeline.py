"""The resources that give an asset its data folder, its settings and somewhere to report progress."""

from typing import Any

import dagster as dg
from pydantic import Field

from orca_pipeline.settings import given_layer, resolve
from orca_pipeline.stages.data_folder import DataFolder
from orca_pipeline.stages.handover import Handover
from orca_pipeline.stages.pipeline import LineProgress, Pipeline, Progress, settings_after_last_build


class PipelineResource(dg.ConfigurableResource[Any]):
    """The data folder and the settings. Run config is stored and shown, so no secret belongs here."""

    data: dg.ResourceDependency[DataFolder]
    """Not run config: the instance that holds the run belongs to this folder."""
    settings: dict[str, Any] = Field(
        default={}, description="Keys of orca.toml to change for this run, such as `recordings` and `exclude`."
    )
    after_last_build: bool = Field(
        default=True, description="Take the other settings, and the recordings, from the last build."
    )

    def open(self, progress: Progress) -> Pipeline:
        """On a worker, the settings are those that the launching machine found."""
        run = self.data.cluster and self.get_resource_context().run
        if run and (handover := Handover.read(self.data, run.run_id)):
            return Pipeline(self.data, handover.settings_here(self.data), progress, handover=handover)
        return self.open_here(progress)

    def open_here(self, progress: Progress) -> Pipeline:
        given = given_layer(self.settings, "the run config's settings")
        settings = settings_after_last_build(self.data, given) if self.after_last_build else resolve(given)
        return Pipeline(self.data, settings, progress)


@dg.resource(description="Writes progress to the run's log.")
def logged_progress(context: dg.InitResourceContext) -> Progress:
    return LineProgress(context.log.info) if context.log else Progress()
