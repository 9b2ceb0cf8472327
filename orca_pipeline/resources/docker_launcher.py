"""The deployment's run launcher: Dagster's own, fitted to runs within runs and to keys that may be absent."""

import os
from fnmatch import fnmatchcase

import dagster as dg
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster_docker import DockerRunLauncher
from dagster_docker.container_context import DockerContainerContext


class PipelineRunLauncher(DockerRunLauncher):
    def get_container_context(self, dagster_run: dg.DagsterRun) -> DockerContainerContext:
        """Names in `env_vars` may be globs, and count only if set. The parent refuses to launch without each one."""
        context = super().get_container_context(dagster_run)
        assigned = [entry for entry in context.env_vars if "=" in entry]
        present = [
            name
            for name, value in sorted(os.environ.items())
            if value and any(fnmatchcase(name, pattern) for pattern in context.env_vars)
        ]
        return context._replace(env_vars=[*present, *assigned])

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        """A build's runs, and the command line's, have no container of their own, for which the parent fails them.

        If their process dies, the next build or the next claim of their pool says so.
        """
        if run.job_code_origin is None:
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        health: CheckRunHealthResult = super().check_run_worker_health(run)
        return health
