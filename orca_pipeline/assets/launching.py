"""Runs that happen in this process, on the instance that the UI shows."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from orca_pipeline.errors import RunError
from orca_pipeline.resources.instance import LOCATION
from orca_pipeline.settings import Settings
from orca_pipeline.stages.live import LiveRequest
from orca_pipeline.stages.recordings import INCIDENT_RUN

PART_OF_A_BUILD = {"orca/part_of": "build"}
# The UI lists a run under its job by this tag, which only runs that the UI launched would have.
_IN_THE_UI = {".dagster/repository": f"__repository__@{LOCATION}"}


def run_here(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance,
    partition: str,
    run_config: Mapping[str, Any],
    *,
    tags: Mapping[str, str] | None = None,
    resources: Mapping[str, object] | None = None,
) -> dg.ExecuteInProcessResult:
    """Raises a step's own InputError or RunError."""
    try:
        return job.execute_in_process(
            {**run_config, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            partition_key=partition or None,
            tags={**(tags or {}), **_IN_THE_UI},
            resources=resources,
        )
    except dg.DagsterExecutionInterruptedError as error:
        raise KeyboardInterrupt from error
    except dg.Failure as failure:
        raise (failure.__cause__ or RunError(str(failure.description))) from None


def live_run_config(request: LiveRequest, settings: Settings) -> dict[str, Any]:
    """Spells the system out, so that no other settings file can redirect the run. Secrets are only named."""
    own = settings.model_dump(mode="json", include={"live", "schedule", "days"}, exclude_unset=True, exclude_none=True)
    return {
        "ops": {INCIDENT_RUN.name: {"config": {"live": True, **request.model_dump(mode="json", exclude_none=True)}}},
        "resources": {"pipeline": {"config": {"settings": own, "after_last_build": False}}},
    }
