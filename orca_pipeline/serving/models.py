"""What goes over the wire: the action, the observation and the state. None of them holds any part of a key."""

from typing import Literal

from openenv.core.env_server.types import Action, Observation, State
from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from orca_pipeline.tasks.episodes.episode import Answer, Name, Query, Split, Tier

MOST_RESPONSE_CHARACTERS = 20_000


class IncidentAction(Action):
    """An answer, structured or in words, or a query of the telemetry."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    answer: Answer | None = None
    """A structured answer. It is graded in place of `response`."""
    response: str = Field(default="", max_length=MOST_RESPONSE_CHARACTERS)
    """An answer in words. Only its unambiguous claims count."""
    query: Query | None = None
    """A look at the logs, metrics or traces, in place of an answer. It needs /ws."""
    episode_id: Name | None = None
    """The episode that is answered, from the observation's metadata. Plain HTTP needs it."""


class Details(TypedDict):
    episode_id: str
    services: list[str]
    queries_left: int
    rewards: list[float]


class IncidentObservation(Observation):
    """Has Incident Triage Env's fields and no other, since its client may reject those. The rest is `metadata`."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    incident_report: str
    """The report and the question. Empty at the end."""
    task_id: Tier | Literal["complete"]
    step_number: int
    feedback: str
    """The last query's result, or the last answer's score."""
    metadata: Details  # type: ignore[assignment]
    """The episode on show, its services, the queries left, and the reward of each answer since the reset."""


class IncidentState(State):
    split: Split
    tiers: list[Tier]
    """Those of which the split has episodes."""
    done: bool = False
