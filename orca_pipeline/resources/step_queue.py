"""The queue of steps in Redis, from both ends: the run that waits for a step, and the worker that does it.

Celery alone never tells a run that a whole worker is gone, so each end shows the other that it lives, by a key that
expires. This leans on dagster-celery's internals.
"""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import celery
import dagster as dg
import redis
from celery.exceptions import TaskRevokedError, WorkerLostError
from dagster._core.instance.ref import InstanceRef
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import pack_value, unpack_value
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME
from dagster_celery.executor import CeleryExecutor
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from dagster_shared.record import copy

from orca_pipeline.cluster.config import ClusterSettings
from orca_pipeline.errors import RunError

_QUEUE = "dagster"
_MOST_ATTEMPTS = 3
_BEATS_PER_TIMEOUT = 6


def celery_arguments(settings: ClusterSettings) -> dict[str, Any]:
    url = settings.redis_url_with_password()
    options = {
        # A step that a busy worker had taken ahead would wait while others idle.
        "worker_disable_prefetch": True,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
    }
    return {"broker": url, "backend": url, "config_source": options}


def connect(settings: ClusterSettings) -> redis.Redis:
    client = redis.Redis.from_url(settings.redis_url_with_password(), socket_timeout=10, socket_connect_timeout=10)
    try:
        client.ping()
    except redis.RedisError as error:
        raise RunError(f"cannot use {settings.redis}: {error}") from error
    return client


class QueuedStep:
    """Stands in for Celery's result in Dagster's loop, and queues the step again if its worker is lost."""

    def __init__(
        self,
        app: celery.Celery,
        client: redis.Redis,
        timeout_s: float,
        arguments: dict[str, Any],
        tell: Callable[[str], None],
        is_stopped: Callable[[], bool],
    ) -> None:
        self._app, self._client, self._timeout_s, self._arguments = app, client, timeout_s, arguments
        self._tell, self._is_stopped = tell, is_stopped
        self._attempts = 0
        self._result: Any = None
        self._is_revoked = self._has_told_of_wait = False
        self._send()

    def ready(self) -> bool:
        if self._is_revoked:
            return True
        if self._is_stopped():
            raise dg.DagsterExecutionInterruptedError
        self._want()
        if self._result.ready():
            if not isinstance(self._result.result, WorkerLostError):
                return True
        elif not self._is_lost():
            return False
        self._withdraw()
        if self._attempts == _MOST_ATTEMPTS:
            raise RunError(f"{_MOST_ATTEMPTS} workers in turn were lost in one step. Do they run out of memory?")
        self._tell("lost its worker, so it runs again")
        self._send()
        return False

    def get(self) -> list[str]:
        if self._is_revoked:
            raise TaskRevokedError
        try:
            return list(self._result.get())
        finally:
            self._client.delete(_wanted(self._id))
            self._result.forget()
            self._result = None

    def revoke(self) -> None:
        if self._result is not None and not self._is_revoked:
            self._is_revoked = True
            self._withdraw()

    def _send(self) -> None:
        self._attempts += 1
        self._id = str(uuid.uuid4())
        self._want()
        # At any other priority it would lie in a list of another name.
        self._result = self._app.send_task(
            TASK_EXECUTE_PLAN_NAME, kwargs=self._arguments, task_id=self._id, queue=_QUEUE, priority=0
        )
        self._sent_at = self._seen_at = time.monotonic()

    def _want(self) -> None:
        self._client.set(_wanted(self._id), 1, px=int(self._timeout_s * 1000))

    def _is_lost(self) -> bool:
        now = time.monotonic()
        if self._client.getdel(_alive(self._id)):
            self._seen_at = now
        elif any(self._id.encode() in message for message in self._client.lrange(_QUEUE, 0, -1)):
            self._seen_at = now
            if now - self._sent_at > self._timeout_s and not self._has_told_of_wait:
                self._has_told_of_wait = True
                self._tell("waits for a free worker; `orca-pipeline worker` starts one")
        return now - self._seen_at > self._timeout_s

    def _withdraw(self) -> None:
        self._client.delete(_wanted(self._id))
        self._app.control.revoke(self._id, terminate=True, signal="SIGKILL")
        self._result.forget()


def worker_app(settings: ClusterSettings, instance: InstanceRef) -> celery.Celery:
    connect(settings).close()

    class WatchedStep(celery.Task):  # type: ignore[misc]
        def __call__(self, execute_step_args_packed: Any, executable_dict: Any) -> Any:
            # The launching machine's instance names that machine's folders.
            step = copy(unpack_value(execute_step_args_packed, as_type=ExecuteStepArgs), instance_ref=instance)
            task_id, done = self.request.id, threading.Event()
            with connect(settings) as client:
                if not client.exists(_wanted(task_id)):
                    raise WorkerLostError("nobody waits for this step any more")
                beating = threading.Thread(target=_beat, args=(client, task_id, settings.worker_timeout_s, done))
                beating.start()
                try:
                    return self.run(pack_value(step), executable_dict)
                finally:
                    done.set()
                    beating.join()

    app = make_app(CeleryExecutor.for_cli(**celery_arguments(settings)).app_args())
    create_task(app, base=WatchedStep, shared=False, throws=(WorkerLostError,))
    return app


def _beat(client: redis.Redis, task_id: str, timeout_s: float, done: threading.Event) -> None:
    while not done.is_set():
        with suppress(redis.RedisError):
            client.set(_alive(task_id), 1, px=int(timeout_s * 1000))
        done.wait(timeout_s / _BEATS_PER_TIMEOUT)


def _wanted(task_id: str) -> str:
    return f"orca:wanted:{task_id}"


def _alive(task_id: str) -> str:
    return f"orca:alive:{task_id}"
