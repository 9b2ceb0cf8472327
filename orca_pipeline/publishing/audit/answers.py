"""The oracle's answer and three cheap ones, graded on every task.

Grading is in this process. Each distinct verifier is also run as a program, on an incident task and on a control.
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from orca_pipeline.grading.findings import FINDINGS, KINDS, BadAnswerError, Claim, plain_service, read_claims
from orca_pipeline.grading.scoring import Key, score
from orca_pipeline.publishing.audit.folders import Contents, TaskFolder, each
from orca_pipeline.publishing.audit.report import CheckName, CheckResult
from orca_pipeline.tasks.grade import grade

_FAILING_REWARD = 0.5
_MOST_SERVICES_BLAMED = 100  # An answer is limited to 1,000 claims.


def check_answers(contents: Contents) -> list[CheckResult]:
    tasks = contents.answered
    services = {
        plain_service(service)
        for recording in contents.recordings.values()
        for group in [f.services for f in recording.system.faults.values()] + [i.services for i in recording.incidents]
        for service in group
    }
    own_rewards: dict[object, float] = {}

    def by_own_verifier(task: TaskFolder, answer: CheckName, claims: Sequence[Claim] | None) -> float:
        """The reward from the first task that has the same verifier, and is or is not a control like this one."""
        if b"-m grading" not in task.read("tests/test.sh"):
            raise ValueError("tests/test.sh does not run the verifier")
        code = tuple(item for item in task.files.items() if item[0].startswith("tests/") and item[0].endswith(".py"))
        alike = (code, answer, bool(task.key.required))
        if alike not in own_rewards:
            own_rewards[alike] = _run_verifier(task, claims)
        return own_rewards[alike]

    @cache
    def blame_everything(key: Key) -> tuple[list[Claim], float]:
        # It is even told when the trouble began.
        blamed = dict.fromkeys([plain_service(s) for cause in key.required for s in cause.services] + sorted(services))
        causes = [*key.required, *key.tolerated]
        moment = causes[0].latest if causes else next(iter(contents.recordings.values())).info.period.start
        claims = [Claim(service, kind, moment) for service in list(blamed)[:_MOST_SERVICES_BLAMED] for kind in KINDS]
        return claims, _reward(claims, key)

    def oracle(task: TaskFolder) -> Iterator[str]:
        try:
            claims = read_claims(task.revision / task.path / "solution" / FINDINGS)
        except BadAnswerError as error:
            yield f"the oracle's answer is refused: {error}"
            return
        if FINDINGS.encode() not in task.read("solution/solve.sh"):
            yield f"solution/solve.sh does not hand in {FINDINGS}"
        if (reward := _reward(claims, task.key)) != 1 or (
            reward := by_own_verifier(task, "oracle_passes", claims)
        ) != 1:
            yield f"the oracle's answer grades {reward:.2f}"

    def missing_file(task: TaskFolder) -> Iterator[str]:
        if reward := by_own_verifier(task, "missing_file_fails", None):
            yield f"handing in nothing grades {reward:.2f}"
        if any(FINDINGS in name for name in task.told) or FINDINGS.encode() in task.read("environment/Dockerfile"):
            yield f"the agent's environment comes with a {FINDINGS}"

    def no_incident(task: TaskFolder) -> Iterator[str]:
        if reward := _reward([], task.key) or by_own_verifier(task, "no_incident_fails", []):
            yield f'"no incident" grades {reward:.2f}'

    def everything(task: TaskFolder) -> Iterator[str]:
        claims, reward = blame_everything(task.key)
        if reward < _FAILING_REWARD:
            reward = by_own_verifier(task, "blaming_everything_fails", claims)
        if reward >= _FAILING_REWARD:
            yield f"blaming everything grades {reward:.2f}"

    incidents = [task for task in tasks if not _is_control(task)]
    return [
        CheckResult.of("oracle_passes", len(tasks), each(tasks, oracle)),
        CheckResult.of("missing_file_fails", len(tasks), each(tasks, missing_file)),
        CheckResult.of("no_incident_fails", len(incidents), each(incidents, no_incident)),
        CheckResult.of("blaming_everything_fails", len(tasks), each(tasks, everything)),
    ]


def _is_control(task: TaskFolder) -> bool:
    """By `task.toml` and not by the key, since an emptied key is what this has to catch."""
    try:
        return bool(task.config["metadata"]["section"] == "control")
    except (ValueError, LookupError, TypeError):
        return False


def _reward(claims: Sequence[Claim], key: Key) -> float:
    return score(claims, key).rewards["reward"]


def _run_verifier(task: TaskFolder, claims: Sequence[Claim] | None) -> float:
    with tempfile.TemporaryDirectory() as answers:
        if claims is not None:
            causes = [claim._asdict() | {"started_at": claim.started_at.isoformat()} for claim in claims]
            Path(answers, FINDINGS).write_text(json.dumps({"causes": causes}), encoding="utf-8")
        return grade(task.revision / task.path, Path(answers))["reward"]
