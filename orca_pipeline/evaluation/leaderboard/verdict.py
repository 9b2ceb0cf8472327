"""Checks submissions, and scores those that pass."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orca_pipeline.evaluation.leaderboard.boards import Boards
from orca_pipeline.evaluation.leaderboard.checks import Check, check_without_key, counted_trials, problem
from orca_pipeline.evaluation.leaderboard.scoring import Rewards, Score, regrade, score
from orca_pipeline.evaluation.leaderboard.submission import Submission


@dataclass(frozen=True)
class Verdict:
    file: Path
    submission: Submission
    checks: tuple[Check, ...]
    score: Score | None
    """Only where every check passed: the score of a few hidden tasks would give their answers away."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def trial_counts(self) -> dict[str, int]:
        submission, scored = self.submission, len(counted_trials(self.submission))
        disqualified = {ruling.trial_id for ruling in submission.disqualified_trials}
        return {
            "scored": scored,
            "unscored": len(submission.trial_records) - scored,
            "disqualified": len(disqualified),
            "credited": len({ruling.trial_id for ruling in submission.credited_trials} - disqualified),
        }

    def errors(self) -> dict[str, int]:
        """Trials by the type of their error."""
        return dict(Counter(sorted(filter(None, (r.exception_type for r in self.submission.trial_records)))))

    def summary(self) -> dict[str, Any]:
        return {
            "file": self.file.name,
            "board": self.submission.board,
            "passed": self.passed,
            "checks": [check.model_dump() | {"passed": check.passed} for check in self.checks],
            "trials": self.trial_counts(),
            "errors": self.errors(),
            "metrics": self.score and self.score.metrics(),
        }

    def write_metrics(self) -> None:
        if self.score:
            self.submission.model_copy(update={"metrics": self.score.metrics()}).save(self.file)


def check_files(files: Iterable[Path], boards: Boards, *, allow_credits: bool = False) -> list[Verdict]:
    verdicts: list[Verdict] = []
    owners: dict[str, str] = {}
    for file in files:
        verdict = _check(file, Submission.read(file), boards, allow_credits)
        ids = [record.id for record in verdict.submission.trial_records]
        shared = problem("it repeats trials of", {owners[trial] for trial in ids if trial in owners})
        checks = (*verdict.checks, Check(name="Own trials", problems=tuple(shared)))
        verdicts.append(replace(verdict, checks=checks, score=None if shared else verdict.score))
        if verdicts[-1].passed:
            owners |= dict.fromkeys(ids, file.name)
    return verdicts


def _check(file: Path, submission: Submission, boards: Boards, allow_credits: bool) -> Verdict:
    listing = boards.listings[submission.board]
    checks = check_without_key(file.name, submission, listing, allow_credits=allow_credits)
    if submission.board == "private":
        # Saying whether a claimed reward is right would tell the answer, so any claim at all is refused.
        claiming = (record.name for record in submission.trial_records if any(record.claimed_rewards))
        checks.append(Check(name="Rewards", problems=tuple(problem("hidden trials that claim a reward", claiming))))
        if not all(check.passed for check in checks):
            return Verdict(file, submission, tuple(checks), None)
    keys = boards.keys(submission.board)
    regraded = regrade((record for record in submission.trial_records if record.task in keys), keys)
    if submission.board == "public":
        checks.append(Check(name="Rewards", problems=tuple(_false_claims(submission, regraded))))
    passed = all(check.passed for check in checks)
    return Verdict(file, submission, tuple(checks), score(submission, regraded, keys) if passed else None)


def _false_claims(submission: Submission, regraded: Mapping[str, Rewards]) -> list[str]:
    """A disqualified trial is let through: its claim has been dealt with."""
    disqualified = {ruling.trial_id for ruling in submission.disqualified_trials}
    names = (
        record.name
        for record in submission.trial_records
        if record.id in regraded and record.id not in disqualified
        if not all(_agrees(claimed, regraded[record.id]) for claimed in record.claimed_rewards)
    )
    return problem("trials whose recorded reward is not what their saved answer earns", names)


def _agrees(claimed: Rewards, earned: Rewards) -> bool:
    return all(math.isclose(claimed[key], earned[key], abs_tol=1e-6) for key in claimed.keys() & earned.keys())
