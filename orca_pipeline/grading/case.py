"""What the model judge is told about a task, read from the task's `tests/` folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from .scoring import Key, KeyCause

SIGNALS = ("metrics", "logs", "traces")


class Rubric(NamedTuple):
    document: Mapping[str, Any]
    """In ORCA-bench's form."""
    cause: KeyCause
    """The steps of a ramp have a rubric each, and share their cause."""

    @property
    def flag(self) -> str:
        return str(self.document["feature_flag"])

    def clusters(self, signal: str) -> list[Mapping[str, Any]]:
        return list(self.document["symptoms"].get(signal) or ())


class Case(NamedTuple):
    complaint: str
    window: Sequence[str]
    """The start and end that the agent was told."""
    present: str
    key: Key
    rubrics: Sequence[Rubric]
    """None on a control."""

    @property
    def is_control(self) -> bool:
        return not self.key.required

    @classmethod
    def read(cls, tests: Path) -> Self:
        expected = json.loads((tests / "expected.json").read_bytes())
        key = Key.from_json(expected)
        causes = {cause.id: cause for cause in key.required}
        rubrics = [
            Rubric(json.loads((tests / "rubrics" / name).read_bytes()), causes[cause])
            for name, cause in sorted(expected["rubrics"].items())
        ]
        return cls(expected["complaint"], expected["window"], expected["current"], key, rubrics)
