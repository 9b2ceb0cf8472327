"""Tasks under the real Harbor, in the bubblewrap environment."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from orca_pipeline.grading.scoring import REWARD_KEYS
from orca_pipeline.tasks.harbor import read_files, task_digest
from orca_pipeline_tests.small_revision import at, folder_of

AGENTS = "orca_pipeline_tests.tasks.scripted_agent"


@pytest.fixture(scope="module")
def harbor():
    program = shutil.which(os.environ.get("ORCA_HARBOR", "harbor"))
    if not (program and shutil.which("bwrap")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs bwrap, and harbor on PATH or in ORCA_HARBOR")
    return Path(program).resolve()


def run(harbor, tasks, agent, jobs):
    """Each trial's folder and rewards, by package name."""
    variables = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "HOST_ONLY": "stays outside",
    }
    command = [harbor, "run", "-p", tasks, "-a", agent, "-o", jobs, "-y", "-q"]
    command += ["-e", "orca_pipeline.tasks.bubblewrap:Bubblewrap", "--ek", f"python={sys.executable}"]
    finished = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    trials = {}
    for file in jobs.glob("*/*/result.json"):
        result = json.loads(file.read_text())
        assert result["exception_info"] is None, result["exception_info"]["exception_traceback"]
        assert result["verifier_environment_mode"] == "separate"
        trials[result["task_name"]] = (file.parent, result["verifier_result"]["rewards"])
    return trials


def listed(dataset):
    return {task["name"]: task["digest"] for task in tomllib.loads((dataset / "dataset.toml").read_text())["tasks"]}


@pytest.mark.parametrize(
    ("agent", "split", "reward"),
    [("oracle", "public", 1), ("nop", "private", 0), (f"{AGENTS}:RewardWriter", "public", 0)],
)
def test_only_an_answer_earns_a_reward(harbor, small_revision, tmp_path, agent, split, reward):
    trials = run(harbor, small_revision.path / split / "tasks", agent, tmp_path)
    assert trials.keys() == listed(small_revision.path / split).keys()
    for folder, rewards in trials.values():
        assert (rewards["reward"], set(rewards)) == (reward, set(REWARD_KEYS))
        assert (folder / "verifier/report.md").exists() == (agent == "oracle")


def test_an_agent_has_its_view_and_nothing_more(harbor, small_revision, tmp_path):
    trials = run(harbor, small_revision.path / "public/tasks", f"{AGENTS}:ScriptedAgent", tmp_path)
    assert [rewards["reward"] for _, rewards in trials.values()] == [1, 1]
    folder, _ = trials[f"orca-pipeline/{folder_of(small_revision, 'pay-1_ttd15m').name}"]
    seen = json.loads((folder / "agent/seen.json").read_text())
    assert (seen["user"], seen["interfaces"], seen["packages"]) == ("agent", "lo", "duckdb")
    assert seen["last_span"] == f"{at(84.5):%F %T}+00"
    assert {Path(file).parents[1] for file in seen["files"].split()} == {Path("/app/telemetry")}
    assert not seen["view_is_writable"]
    assert "HOST_ONLY" not in seen["variables"]
    assert not {"data", "cut"} & set(seen["top_level"].split())


def test_a_hidden_task_keeps_the_answer_and_gives_no_reward(harbor, small_revision, tmp_path):
    task = folder_of(small_revision, "cart-1_ttd15m", hidden=True)
    [(folder, rewards)] = run(harbor, task, f"{AGENTS}:ScriptedAgent", tmp_path).values()
    assert rewards == {}
    assert json.loads((folder / "verifier/findings.json").read_text())["causes"][0]["service"] == "cart"


ASK_HARBOR = """
import json, sys, tomllib
from pathlib import Path
from harbor.models.dataset.manifest import DatasetManifest
from harbor.models.task.config import TaskConfig
from harbor.publisher.packager import Packager

def kept(written, read):
    if isinstance(written, dict):
        return all(key in read and kept(value, read[key]) for key, value in written.items())
    return written == read

digests = {}
for dataset in Path(sys.argv[1]).glob("*/dataset.toml"):
    DatasetManifest.from_toml(dataset.read_text())
    for task in dataset.parent.glob("tasks/*"):
        text = (task / "task.toml").read_text()
        config = TaskConfig.model_validate_toml(text)
        assert kept(tomllib.loads(text), config.model_dump(mode="json")), "Harbor ignores a key"
        digests[config.task.name] = "sha256:" + Packager.compute_content_hash(task)[0]
print(json.dumps(digests))
"""


def test_harbor_reads_every_key_and_computes_our_digests(harbor, small_revision, tmp_path):
    revision = shutil.copytree(small_revision.path, tmp_path / "revision")
    task = next((revision / "public/tasks").iterdir())
    for litter in ("notes.txt", "tests/test.sh~", "tests/grading/scoring.pyc"):
        (task / litter).write_text("not hashed")
    asked = subprocess.run([harbor.with_name("python"), "-c", ASK_HARBOR, revision], capture_output=True, text=True)
    assert asked.returncode == 0, asked.stderr
    ours = listed(revision / "public") | listed(revision / "private") | listed(revision / "hidden")
    assert (json.loads(asked.stdout), len(ours)) == (ours, 6)
    assert task_digest(read_files(task)) == ours[f"orca-pipeline/{task.name}"]
