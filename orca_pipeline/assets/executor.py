"""A cluster's executor: Dagster's Celery executor for the steps of a build, and the run's own process for the rest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableJob, ReconstructableRepository
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode
from dagster._core.executor.in_process import InProcessExecutor
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import pack_value
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor
from kombu.exceptions import OperationalError
from redis import RedisError

from orca_pipeline.assets.flags import STEP_NAME
from orca_pipeline.assets.recordings import FROM_A_RECORDING, INCIDENT_RUN, IncidentRunConfig, source_to_read
from orca_pipeline.assets.revision import FOR_A_REVISION
from orca_pipeline.errors import RunError
from orca_pipeline.resources.instance import LOCATION
from orca_pipeline.resources.pipeline import PipelineResource
from orca_pipeline.resources.pools import ON_WORKERS
from orca_pipeline.resources.step_queue import QueuedStep, celery_arguments, connect
from orca_pipeline.stages import live
from orca_pipeline.stages.data_folder import DataFolder
from orca_pipeline.stages.handover import handed_over
from orca_pipeline.stages.pipeline import Progress

# Any other step drives a live system, writes pages for this machine to serve, or only waits for other runs.
_FOR_WORKERS = {STEP_NAME, *(asset.stage.name for asset in (INCIDENT_RUN, *FROM_A_RECORDING, *FOR_A_REVISION))}


@dg.io_manager(description="Results pass through the bucket, never through Dagster.")
def no_outputs() -> dg.IOManager:
    return _NoOutputs()


class _NoOutputs(dg.IOManager):
    """Dagster refuses its in-memory one on Celery."""

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        pass

    def load_input(self, context: dg.InputContext) -> None:
        pass


def cluster_executor(data: DataFolder, progress: Progress) -> dg.ExecutorDefinition:
    """It takes no run config, which is stored and shown, since Redis's address may come with a password."""
    return dg.ExecutorDefinition("celery", executor_creation_fn=lambda _: _ClusterExecutor(data, progress))


class _ClusterExecutor(CeleryExecutor):
    def __init__(self, data: DataFolder, progress: Progress) -> None:
        assert data.cluster
        super().__init__(RetryMode.ENABLED, **celery_arguments(data.cluster))  # type: ignore[no-untyped-call]
        self._data, self._cluster, self._progress = data, data.cluster, progress

    def execute(self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan) -> Iterator[Any]:
        run, steps = plan_context.dagster_run, set(execution_plan.step_keys_to_execute)
        given: Any = run.run_config
        partition = run.tags.get("dagster/partition", "")
        records = INCIDENT_RUN.stage.name in steps
        recording = IncidentRunConfig(**given.get("ops", {}).get(INCIDENT_RUN.stage.name, {}).get("config", {}))
        if steps - _FOR_WORKERS or (records and (recording.live or live.is_unfinished(self._data, partition))):
            yield from InProcessExecutor(self.retries).execute(plan_context, execution_plan)
            return

        config = given.get("resources", {}).get("pipeline", {}).get("config", {})
        pipeline = PipelineResource(data=self._data, **config).open_here(self._progress)
        source = source_to_read(pipeline, partition, recording) if records else None
        self._data.salt()  # The first to ask decides it, and that should be the machine that has ORCA_SALT.
        plan_context.instance.add_run_tags(run.run_id, ON_WORKERS)
        queued: list[QueuedStep] = []

        def submit(app: Any, _context: Any, step: Any, _queue: str, _priority: int, known_state: Any) -> QueuedStep:
            def tell(text: str) -> None:
                text = f"{step.key}{f'[{partition}]' if partition else ''} {text}."
                plan_context.instance.report_engine_event(text, run, step_key=step.key)
                self._progress.note(text)

            def is_stopped() -> bool:
                now = plan_context.instance.get_run_by_id(run.run_id)
                return now is None or now.status != dg.DagsterRunStatus.STARTED

            arguments = _task_arguments(run, step.key, self.retries.for_inner_plan(), known_state)
            queued.append(QueuedStep(app, client, self._cluster.worker_timeout_s, arguments, tell, is_stopped))
            return queued[-1]

        with connect(self._cluster) as client, handed_over(self._data, run.run_id, pipeline.settings, source):
            try:
                yield from core_celery_execution_loop(plan_context, execution_plan, submit)
            except (RedisError, OperationalError) as error:
                raise RunError(f"lost {self._cluster.redis}: {error}") from error
            finally:
                with suppress(RedisError, OperationalError):
                    for step in queued:
                        step.revoke()


def _task_arguments(run: dg.DagsterRun, step: str, retries: RetryMode, known_state: Any) -> dict[str, Any]:
    """Each worker loads the definitions over its own data folder, so nothing here names this machine's."""
    definitions = ReconstructableRepository.for_module(LOCATION, "defs")
    job = ReconstructableJob(
        definitions, run.job_name, run.resolved_op_selection, run.asset_selection, run.asset_check_selection
    )
    arguments = ExecuteStepArgs(
        job.get_python_origin(), run.run_id, [step], retry_mode=retries, known_state=known_state
    )
    return {"execute_step_args_packed": pack_value(arguments), "executable_dict": job.to_dict()}
