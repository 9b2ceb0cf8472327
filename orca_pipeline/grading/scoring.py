"""A task's key, and the reward that a list of claims earns against it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, Self

from .findings import FINDINGS, BadAnswerError, Claim, plain_service, read_claims

ONSET_TOLERANCE = timedelta(minutes=10)
REWARD_KEYS = ("reward", "rca_accuracy", "hallucinate_any", "precision", "recall", "false_alarm")


class KeyCause(NamedTuple):
    """A real fault, as the set of claims that describe it."""

    id: str
    services: Sequence[str]
    """With none, any service fits: that is for a tolerated event whose service nobody declared."""
    kinds: Sequence[str]
    """With none, the kind is not graded."""
    earliest: datetime
    latest: datetime
    """A claimed start is right within `ONSET_TOLERANCE` of the span from `earliest` to here."""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"earliest": self.earliest.isoformat(), "latest": self.latest.isoformat()}

    @classmethod
    def from_json(cls, cause: Mapping[str, Any]) -> Self:
        earliest, latest = (datetime.fromisoformat(cause[key]) for key in ("earliest", "latest"))
        return cls(cause["id"], tuple(cause["services"]), tuple(cause["kinds"]), earliest, latest)

    def is_named_by(self, claim: Claim) -> bool:
        right_service = not self.services or claim.service in map(plain_service, self.services)
        return right_service and (not self.kinds or claim.kind in self.kinds)

    def is_found_by(self, claim: Claim) -> bool:
        on_time = self.earliest - ONSET_TOLERANCE <= claim.started_at <= self.latest + ONSET_TOLERANCE
        return on_time and self.is_named_by(claim)


class Key(NamedTuple):
    required: Sequence[KeyCause]
    """None on a control."""
    tolerated: Sequence[KeyCause] = ()

    def to_json(self) -> dict[str, Any]:
        return {name: [cause.to_json() for cause in causes] for name, causes in self._asdict().items()}

    @classmethod
    def from_json(cls, expected: Mapping[str, Any]) -> Self:
        return cls(*(tuple(map(KeyCause.from_json, expected[name])) for name in cls._fields))


class Grade(NamedTuple):
    rewards: dict[str, float]
    """Always has exactly `REWARD_KEYS`."""
    details: dict[str, Any]


def grade_answers(answers: Path, key: Key) -> Grade:
    try:
        return score(read_claims(answers / FINDINGS), key)
    except BadAnswerError as error:
        return refuse(str(error))


def refuse(reason: str) -> Grade:
    """The grade of an answer that is missing or malformed, whatever the task."""
    return Grade(dict.fromkeys(REWARD_KEYS, 0.0), {"outcome": "invalid", "reason": reason, "claims": [], "missed": []})


def score(claims: Sequence[Claim], key: Key) -> Grade:
    causes, required = [*key.required, *key.tolerated], len(key.required)
    cause_of = _pair(causes, claims, KeyCause.is_found_by)
    found = sum(cause < required for cause in cause_of.values())
    false = len(claims) - len(cause_of)
    named = len(_pair(key.required, claims, KeyCause.is_named_by))
    # Dividing by required + false means that hedging over several guesses earns no more than picking one of them.
    # Tolerated claims are in no numerator, so they cannot dilute false ones.
    rewards = {
        "reward": found / (required + false) if required + false else 1,
        "rca_accuracy": required > 0 and named == required,
        "hallucinate_any": required > 0 and false > 0 and named == 0,
        "precision": found / (found + false) if found + false else required == 0,
        "recall": found / required if required else 1,
        "false_alarm": required == 0 and false > 0,
    }
    verdicts = []
    for index, claim in enumerate(claims):
        cause = cause_of.get(index)
        if cause is None:
            verdict = {"verdict": "false", "reason": _why_false(claim, causes)}
        else:
            verdict = {"verdict": "true" if cause < required else "tolerated", "cause": causes[cause].id}
        verdicts.append(claim._asdict() | {"started_at": claim.started_at.isoformat()} | verdict)
    details = {
        "outcome": _outcome(required, found, false),
        "reason": f"found {found} of {required} causes, and claimed {false} false",
        "claims": verdicts,
        "missed": [cause.id for index, cause in enumerate(key.required) if index not in cause_of.values()],
    }
    return Grade({name: float(rewards[name]) for name in REWARD_KEYS}, details)


def _pair(
    causes: Sequence[KeyCause], claims: Sequence[Claim], fits: Callable[[KeyCause, Claim], bool]
) -> dict[int, int]:
    """A largest one-to-one matching, as cause index by claim index. Earlier causes win over later ones."""
    options = [[index for index, claim in enumerate(claims) if fits(cause, claim)] for cause in causes]
    cause_of: dict[int, int] = {}

    def place(cause: int, tried: set[int]) -> bool:
        for claim in options[cause]:
            if claim not in tried:
                tried.add(claim)
                if claim not in cause_of or place(cause_of[claim], tried):
                    cause_of[claim] = cause
                    return True
        return False

    for cause in range(len(causes)):
        place(cause, set())
    return cause_of


def _why_false(claim: Claim, causes: Sequence[KeyCause]) -> str:
    if any(cause.is_found_by(claim) for cause in causes):
        return "another claim already names this cause"
    if any(cause.services and cause.is_named_by(claim) for cause in causes):
        return "wrong start"
    if any(claim.service in map(plain_service, cause.services) for cause in causes):
        return "wrong kind"
    return "wrong service"


def _outcome(required: int, found: int, false: int) -> str:
    if found == required and not false:
        return "correct"
    if found:
        return "partial"
    return "wrong" if false else "abstained"
