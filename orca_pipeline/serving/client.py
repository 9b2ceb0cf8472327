"""The typed client. Use it with `async with`, or call `.sync()` and use `with`."""

from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient

from orca_pipeline.serving.models import IncidentAction, IncidentObservation, IncidentState

__all__ = ["IncidentAction", "IncidentEnv", "IncidentObservation", "IncidentState"]


class IncidentEnv(EnvClient[IncidentAction, IncidentObservation, IncidentState]):
    def _step_payload(self, action: IncidentAction) -> dict[str, Any]:
        return action.model_dump(mode="json", exclude_none=True)

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[IncidentObservation]:
        outcome = {"reward": payload["reward"], "done": payload["done"]}
        observation = IncidentObservation.model_validate(payload["observation"] | outcome)
        return StepResult(observation=observation, metadata=payload.get("metadata"), **outcome)

    def _parse_state(self, payload: dict[str, Any]) -> IncidentState:
        return IncidentState.model_validate(payload)
