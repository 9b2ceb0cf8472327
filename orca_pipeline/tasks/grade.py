"""Runs a task's own verifier on this machine, with no container."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from orca_pipeline.errors import InputError, RunError
from orca_pipeline.grading.scoring import Grade

_TIMEOUT_S = 120


def grade(task: Path, answers: Path) -> dict[str, float]:
    """The reward object that a folder of answer files earns."""
    return grade_in_detail(task, answers).rewards


def grade_in_detail(task: Path, answers: Path) -> Grade:
    """The reward object, and `reward-details.json`, whose `reason` says why."""
    if not (task / "task.toml").is_file():
        raise InputError("not a task: there is no task.toml", file=task)
    if not (task / "tests/grading").is_dir():
        raise InputError("this task carries no answers; for a hidden task, grade its twin in private/", file=task)
    if not answers.is_dir():
        raise InputError("not a folder; give the folder that holds the answer files", file=answers)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-B", "-E", "-S", "-m", "grading", "--expected", "expected.json"]
        command += ["--answers", str(answers.resolve()), "--out", out]
        try:
            run = subprocess.run(
                command, cwd=task / "tests", capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired as error:
            raise RunError(f"the verifier of {task} did not end within {_TIMEOUT_S} s") from error
        if run.returncode:
            last_line = run.stderr.strip().rpartition("\n")[2]
            raise RunError(f"the verifier of {task} failed: {last_line}")
        return Grade(*(json.loads(Path(out, name).read_bytes()) for name in ("reward.json", "reward-details.json")))
