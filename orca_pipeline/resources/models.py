"""The resource that holds a run's model clients and its budget. A build hands the same one to all its runs."""

import dagster as dg

from orca_pipeline.stages.models import ModelSession


@dg.resource(description="Model clients and the call budget. Choose models in the settings; keys stay in variables.")
def model_session(_: dg.InitResourceContext) -> ModelSession:
    return ModelSession()
