"""The names that would give a fault away, and so must appear nowhere in an agent's view."""

import re
from collections.abc import Iterable

from orca_pipeline.recording.events import Incident
from orca_pipeline.recording.system import System

_SHORTEST_TELLING_ID = 8
_ONE_TOKEN = re.compile(r"[^\W\d_][\w.-]*")
_JOINED_WORDS = re.compile(r"[a-z0-9][A-Z]|[A-Z]{2}[a-z]{2}|[^\W_][_.-]+[^\W_]")


def secret_names(system: System, incidents: Iterable[Incident], services: Iterable[str] = ()) -> tuple[str, ...]:
    """The catalogue's flags and the event log's faults, sorted, less those that honest telemetry also holds.

    Those are plain words, such as `exception`, and parts of a service's name. `services` adds to the services that
    the system and the incidents name.
    """
    incidents = tuple(incidents)
    blamed = [fault.services for fault in system.faults.values()] + [incident.services for incident in incidents]
    known_services = {service.lower() for group in (*blamed, system.clients, services) for service in group}
    names = {*system.faults, *(incident.fault for incident in incidents)}
    return tuple(
        name
        for name in sorted(names)
        if _ONE_TOKEN.fullmatch(name)
        and _JOINED_WORDS.search(name)
        and not any(name.lower() in service for service in known_services)
    )


def telling_ids(incidents: Iterable[Incident]) -> list[str]:
    """The incidents' ids, less those that are only a fault's name or short enough to occur by chance."""
    return [each.id for each in incidents if each.id != each.fault and len(each.id) >= _SHORTEST_TELLING_ID]
