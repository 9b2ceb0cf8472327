"""One build on a real cluster, on loopback, in which a worker is killed. The other tests look at what it left."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from unittest import mock

import dagster as dg
import pytest
from filelock import Timeout

from orca_pipeline.cli import main
from orca_pipeline.cluster.config import ClusterSettings
from orca_pipeline.errors import InputError, RunError
from orca_pipeline.identity import folder_digest
from orca_pipeline.recording.tarball import write_tarball
from orca_pipeline.resources.instance import open_instance
from orca_pipeline.stages.cache import Stage, Step
from orca_pipeline.stages.data_folder import DataFolder
from orca_pipeline_tests.cluster_servers import Cluster, running_cluster, wait_for
from orca_pipeline_tests.program import SALT, Program
from orca_pipeline_tests.small_system import incident, record

INCIDENTS = [incident("db_errors", 60, 90, "db"), incident("db_slow", 120, 150, "db")]
BUNDLE = {"phrasings": ["at"], "ttd_minutes": [20], "offset_minutes": [5]}
MATRIX = {"wordings": {"easy": 1, "medium": 0, "hard": 1}, "exact": {"enabled": True, "bundles": [BUNDLE]}}
BUILD = ("--from", "small", "--tasks", "tasks.json")
WORKERS = ("first", "second")
STAGE = Stage("example", "orca_pipeline.stages.cache", ())


@dataclass(frozen=True)
class Launcher(Program):
    cluster: Cluster

    def run(self, *arguments):
        """The usual program clears the variables that hold the passwords."""

        def with_passwords(arguments):
            os.environ.update(self.cluster.variables)
            main(arguments)

        with mock.patch("orca_pipeline_tests.program.main", with_passwords):
            return super().run(*arguments)


def data_in(folder, cluster, **changes):
    return DataFolder(folder / "data", ClusterSettings(**cluster.table | changes))


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as cluster, mock.patch.dict(os.environ, cluster.variables):
        yield cluster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def alone(folder):
    program = Program(folder / "alone")
    (program.folder / "small").mkdir(parents=True)
    recording = record(folder / "recorded", INCIDENTS, hours=3, pause_s=15).recording
    write_tarball(recording, program.folder / "small" / "small.tar.zst")
    (program.folder / "small" / ".env").write_text("KEY=stays-here")
    (program.folder / "tasks.json").write_text(json.dumps(MATRIX))
    return program.build(*BUILD)


@pytest.fixture(scope="module")
def launcher(cluster, folder, alone):
    shutil.copytree(folder / "alone", folder / "launcher", ignore=shutil.ignore_patterns("data"))
    return Launcher(cluster.machine(folder / "launcher"), cluster)


@pytest.fixture(scope="module")
def built(cluster, folder, launcher):
    """The build's outcome, and the worker that was killed as it wrote the scrubbed telemetry."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(cluster.worker(folder / name)) for name in WORKERS}

        def kill_and_replace():
            while not (writing := next(folder.glob("*/data/cache/telemetry/.*.unfinished"), None)):
                if has_ended.wait(0.02):
                    return None
            name = writing.relative_to(folder).parts[0]
            os.killpg(workers[name].pid, signal.SIGKILL)
            stack.enter_context(cluster.worker(folder / "third"))
            return name

        for name in WORKERS:
            wait_for(lambda name=name: "takes steps" in (folder / name / "log").read_text(), "a worker")
        has_ended = Event()
        killed = stack.enter_context(ThreadPoolExecutor()).submit(kill_and_replace)
        stack.callback(has_ended.set)
        outcome = launcher.run("build", *BUILD, "--json")
        assert outcome.code == 0, outcome.err
        return outcome, killed.result()


@pytest.fixture(scope="module")
def history(cluster, launcher, built):
    with open_instance(data_in(launcher.folder, cluster)) as instance:
        return [(run, instance.all_logs(run.run_id)) for run in instance.get_runs()]


def workers_of(events, step):
    own = (entry.dagster_event for entry in events if entry.is_dagster_event and entry.step_key == step)
    reports = (event.engine_event_data.metadata for event in own if event.is_engine_event)
    return [report["Celery worker"].value.partition("@")[0] for report in reports if "Celery worker" in report]


def test_the_revision_is_the_single_machines_and_ends_on_the_launching_machine(alone, launcher, built):
    summary = json.loads(built[0].out)
    assert summary["revision"] == alone["revision"]
    assert (summary["flags"], sorted(summary["computed"])) == (2, sorted(alone["computed"]))
    assert folder_digest(launcher.folder / summary["path"]) == folder_digest(alone["path"])


def test_a_killed_workers_step_runs_again_elsewhere(built, history):
    outcome, killed = built
    (events,) = (events for run, events in history if run.job_name == "record")
    tried = workers_of(events, "telemetry")
    assert tried[0] == killed != tried[-1]
    assert "telemetry[small] lost its worker" in outcome.err
    assert {run.status for run, _ in history} == {dg.DagsterRunStatus.SUCCESS}


def test_flags_are_queued_side_by_side(history):
    spans = [(events[0].timestamp, events[-1].timestamp) for run, events in history if run.job_name == "curate_flag"]
    assert len(spans) == 2
    assert max(start for start, _ in spans) < min(end for _, end in spans)


def test_workers_get_the_launching_machines_files_but_not_its_hidden_ones(folder, built):
    copies = {path.name: path for path in folder.glob("*/data/inputs/[!.]*/**/*") if path.is_file()}
    assert copies.keys() == {"small.tar.zst", ".env", "tasks.json"}
    assert copies[".env"].read_text() == ""


def test_no_secret_is_stored_or_logged(cluster, folder, built, history):
    files = [*folder.glob("*/log"), *folder.glob("*/data/dagster/**/*.yaml")]
    text = "".join([repr(history), *built[0][1:], *map(Path.read_text, files)])
    assert "Celery worker" in text
    assert not [secret for secret in (*cluster.secrets.values(), SALT) if secret in text]


def test_a_new_machine_gets_the_revision_with_no_worker(cluster, folder, alone, built):
    newcomer = Launcher(cluster.machine(folder / "newcomer"), cluster)
    again = newcomer.build("--recording", "small", "--tasks", folder / "alone" / "tasks.json")
    assert (again["revision"], again["computed"]) == (alone["revision"], [])
    assert (again["path"] / "tasks.csv").is_file()
    assert not (newcomer.folder / "data/cache/snapshot_tarball").exists()


def test_another_salt_is_refused(cluster, tmp_path, built, monkeypatch):
    monkeypatch.setenv("ORCA_SALT", "another")
    with pytest.raises(InputError, match="not this cluster's salt"):
        data_in(tmp_path, cluster).salt()


def step_in(data, text):
    shelf = data.cache / STAGE.name
    return Step(STAGE, None, shelf, {}, lambda out: (out / "said").write_text(text), shared=data.mirror())


def test_a_result_that_was_computed_again_replaces_other_machines_copies(cluster, tmp_path):
    here, there = (data_in(tmp_path / name, cluster, bucket="s3://orca/again") for name in WORKERS)
    step_in(here, "old").run()
    step_in(there, "new").run(recompute=True)
    assert (step_in(here, "unused").run().folder / "said").read_text() == "new"


def test_a_damaged_archive_is_named_and_made_again_once_deleted(cluster, tmp_path):
    here, there = (data_in(tmp_path / name, cluster, bucket="s3://orca/damage") for name in WORKERS)
    key = here.mirror().archive_key(step_in(here, "whole").run())
    here.bucket.write(key, here.bucket.read(key)[:-20])
    with pytest.raises(RunError, match=f"s3://orca/damage/{key} is damaged"):
        assert step_in(there, "unused").run().folder
    here.bucket.delete(key)
    assert (step_in(there, "anew").run().folder / "said").read_text() == "anew"


def test_model_replies_reach_other_machines_even_from_a_failed_step(cluster, tmp_path):
    here, there = (data_in(tmp_path / name, cluster, bucket="s3://orca/replies") for name in WORKERS)
    with pytest.raises(RunError), here.mirror().syncing(here.model_replies):
        (here.model_replies / "ab").mkdir(parents=True)
        (here.model_replies / "ab/abc.json").write_text("{}")
        raise RunError
    with there.mirror().syncing(there.model_replies):
        assert (there.model_replies / "ab/abc.json").read_text() == "{}"


def test_a_lock_holds_across_data_folders(cluster, tmp_path):
    here, there = (data_in(tmp_path / name, cluster).lock("example") for name in WORKERS)
    with here, pytest.raises(Timeout):
        there.acquire(blocking=False)
    there.acquire(blocking=False).release()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bucket": "s3://absent"}, "NoSuchBucket"),
        ({"postgres": "postgresql://orca:hunter2@127.0.0.1/orca"}, "cluster.postgres: must hold no password"),
        ({"bucket": "orca"}, "cluster.bucket: must look like s3://"),
    ],
)
def test_a_wrong_address_is_named(cluster, tmp_path, changes, cause):
    outcome = Launcher(cluster.machine(tmp_path, **changes), cluster).run("build", "--recording", "small")
    assert outcome.code and cause in outcome.err and "hunter2" not in outcome.err
