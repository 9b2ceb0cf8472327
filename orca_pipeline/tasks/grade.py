"""Runs a task's own verifier on this machine, with no container."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from orca_pipeline.errors import InputError, RunError
from orca_pipeline.grading import triage
from orca_pipeline.grading.findings import BadAnswerError
from orca_pipeline.grading.scoring import Grade
from orca_pipeline.tasks.layout import TRIAGE_KEY, is_triage

_TIMEOUT_S = 120
_TRIAGE_REWARDS = ("precision", "recall", "f1", "graded_reward")


def grade(task: Path, answers: Path) -> dict[str, float]:
    """The reward object that a folder of answer files earns."""
    return grade_in_detail(task, answers).rewards


def grade_in_detail(task: Path, answers: Path) -> Grade:
    """The reward object and its details, whose `reason` says why. For triage, the details also have `metrics`."""
    has_triage_key = (task / TRIAGE_KEY).is_file()
    if not (has_triage_key or (task / "task.toml").is_file()):
        raise InputError("not a task: there is no task.toml", file=task)
    if not has_triage_key and is_triage(task):
        raise InputError(f"this task carries no answers: there is no {TRIAGE_KEY}", file=task)
    if not (has_triage_key or (task / "tests/grading").is_dir()):
        raise InputError("this task carries no answers; for a hidden task, grade its twin in private/", file=task)
    if not answers.is_dir():
        raise InputError("not a folder; give the folder that holds the answer files", file=answers)
    if has_triage_key:
        return _grade_triage(task, answers)
    with tempfile.TemporaryDirectory() as out:
        _run_verifier(task, "grading", "expected.json", answers, out)
        return Grade(*(json.loads(Path(out, name).read_bytes()) for name in ("reward.json", "reward-details.json")))


def read_triage_key(task: Path) -> triage.TriageKey:
    from orca_pipeline.documents import read_document  # Grading an RCA task need not wait for pydantic.

    try:
        return triage.TriageKey.from_json(read_document(task / TRIAGE_KEY))
    except ValueError as error:
        raise InputError(str(error), file=task / TRIAGE_KEY) from error


def _grade_triage(task: Path, answers: Path) -> Grade:
    key = read_triage_key(task)
    if (task / "tests/grading/triage.py").is_file():
        with tempfile.TemporaryDirectory() as out:
            refusal = _run_verifier(task, "grading.triage", triage.KEY_FILE, answers, out)
            reward, file = float(Path(out, "reward.txt").read_bytes()), Path(out, "metrics.json")
            return _triage_grade(reward, json.loads(file.read_bytes()) if file.exists() else {}, refusal)
    # NoiseBench's own tasks: their test.sh needs the internet and a container, so our grader stands in.
    try:
        metrics = triage.score(triage.read_paged(answers / triage.ANSWER_FILE), key)
    except BadAnswerError as error:
        return _triage_grade(0.0, {}, str(error))
    return _triage_grade(float(metrics.passed), metrics._asdict(), "")


def _triage_grade(reward: float, metrics: dict[str, Any], refusal: str) -> Grade:
    rewards = {"reward": reward} | {name: metrics.get(name, 0.0) for name in _TRIAGE_REWARDS}
    return Grade(rewards, {"reason": _shortfalls(metrics) if metrics else refusal, "metrics": metrics})


def _shortfalls(metrics: dict[str, Any]) -> str:
    found = []
    if must := metrics["missed_must"]:
        found.append(f"mandatory pages were suppressed: {', '.join(must)}")
    if len(others := metrics["non_must_missed"]) > metrics["miss_budget"]:
        found.append(f"real pages were suppressed, over the budget of {metrics['miss_budget']}: {', '.join(others)}")
    if not metrics["passed"] and (metrics["f1"] < metrics["f1_threshold"] or not found):
        found.append(f"F1 is {metrics['f1']}, under {metrics['f1_threshold']}")
    return "; ".join(found)


def _run_verifier(task: Path, module: str, key_file: str, answers: Path, out: str) -> str:
    """The last line that it wrote to standard error."""
    command = [sys.executable, "-B", "-E", "-S", "-m", module, "--expected", key_file]
    command += ["--answers", str(answers.resolve()), "--out", out]
    variables = {name: value for name, value in os.environ.items() if name != triage.METRICS_PATH_VARIABLE}
    try:
        run = subprocess.run(
            command,
            cwd=task / "tests",
            env=variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise RunError(f"the verifier of {task} did not end within {_TIMEOUT_S} s") from error
    last_line = run.stderr.strip().rpartition("\n")[2]
    if run.returncode:
        raise RunError(f"the verifier of {task} failed: {last_line}")
    return last_line
