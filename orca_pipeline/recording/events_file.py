"""The events that a user lists: one JSON, CSV or YAML file, or ORCA-bench's `events/` folder."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from orca_pipeline.documents import Model, read_document, validate
from orca_pipeline.errors import InputError
from orca_pipeline.recording.events import Incident, Kind
from orca_pipeline.recording.system import Fault, System
from orca_pipeline.telemetry.readers.cells import NO_VALUE
from orca_pipeline.telemetry.readers.streams import head_of
from orca_pipeline.telemetry.readers.table_files import column_key, read_table
from orca_pipeline.telemetry.readers.times import parse_time
from orca_pipeline.telemetry.readers.vocabulary import as_text, service_name

MAX_EVENTS = 10_000
_OFF = "off"
_SYNONYMS = {"services": "service", "kinds": "kind", "flag": "fault", "start_time": "start", "end_time": "end"}
_ORCA_KEYS = {"flag": "fault", "value": "variant", "wall_clock_utc": "start"}
_ORCA_SCHEDULE_KEYS = ("day", "time", "action")


class Event(Model):
    id: str = Field(min_length=1, max_length=200)
    fault: str = Field(min_length=1, max_length=200)
    start: datetime
    end: datetime | None = None
    variant: str = ""
    service: tuple[str, ...] = ()
    kind: tuple[Kind, ...] = ()
    category: str = ""
    description: str = ""

    @field_validator("id", "fault", "variant", "category", "description", mode="before")
    @classmethod
    def _text(cls, given: object) -> object:
        if isinstance(given, bool):
            return "on" if given else _OFF
        return given if isinstance(given, dict | list) else as_text(given).strip()

    @field_validator("start", "end", mode="before")
    @classmethod
    def _time(cls, given: object) -> datetime:
        return parse_time(as_text(given))

    @field_validator("service", mode="before")
    @classmethod
    def _names(cls, given: object) -> list[str]:
        return listed_names(given)

    @field_validator("kind", mode="before")
    @classmethod
    def _kinds(cls, given: object) -> list[str]:
        return [column_key(name) for name in cls._names(given)]


@dataclass
class ListedEvents:
    """Events as they were listed. They become incidents once the system and the recording's end are known."""

    zone: tzinfo
    events: dict[str, Event] = field(default_factory=dict)
    _unzoned: bool = False
    _unused_keys: set[str] = field(default_factory=set)

    def read(self, files: Sequence[Path]) -> None:
        for file in files:
            for place, entry in _entries(file):
                self._add(entry, file, place)

    @property
    def notes(self) -> list[str]:
        notes = [f"Event times with no zone were read as {self.zone}."] if self._unzoned else []
        if self._unused_keys:
            notes.append(f"Keys of the events that were not used: {', '.join(sorted(self._unused_keys))}.")
        return notes

    def incidents(self, system: System, services: Collection[str], recording_end: datetime) -> list[Incident]:
        """An event with the variant `off` is no incident; it only ends the one before it.

        Faults and services take the letter case of the catalogue and of the telemetry's `services`.
        """
        faults = {
            name.casefold(): name
            for name in (*(event.fault for event in reversed(self.events.values())), *system.faults)
        }
        spellings = {name.casefold(): name for name in sorted(services)}
        incidents = []
        starts: dict[str, list[datetime]] = {}
        for event in sorted(self.events.values(), key=lambda event: event.start, reverse=True):
            fault = event.fault if event.fault in system.faults else faults[event.fault.casefold()]
            blamed = tuple(name if name in services else spellings.get(name.casefold(), name) for name in event.service)
            later = starts.setdefault(fault, [])
            following = next((start for start in reversed(later) if start > event.start), None)
            later.append(event.start)
            if event.variant.lower() == _OFF:
                continue
            # An open event that starts after the last record still needs some length.
            last = recording_end if recording_end > event.start else event.start + timedelta(seconds=1)
            known = system.faults.get(fault, Fault())
            incidents.append(
                Incident(
                    id=event.id,
                    fault=fault,
                    start=event.start,
                    end=event.end or following or last,
                    variant=event.variant,
                    services=blamed or known.services,
                    kinds=event.kind or known.kinds,
                    category=event.category,
                    description=event.description or known.description,
                )
            )
        return incidents[::-1]

    def _add(self, entry: Any, file: Path, place: str | None) -> None:
        if not isinstance(entry, dict):
            raise InputError("expected an event, with `id`, `fault` and `start`", file=file, place=place)
        event = validate(Event, self._known_keys(entry, file, place), file, place)
        self._unzoned |= any(moment and moment.tzinfo is None for moment in (event.start, event.end))
        start, end = (in_utc(moment, self.zone, file, place) if moment else None for moment in (event.start, event.end))
        if start and end and end <= start:
            cause = f"ends at {end.isoformat()}, which is not after its start, {start.isoformat()}"
            raise InputError(cause, file=file, place=place)
        if event.id in self.events:
            raise InputError(f"the id {event.id!r} is used twice", file=file, place=place)
        if len(self.events) == MAX_EVENTS:
            raise InputError(f"more than the limit of {MAX_EVENTS:,} events", file=file)
        self.events[event.id] = event.model_copy(update={"start": start, "end": end})

    def _known_keys(self, entry: dict[Any, Any], file: Path, place: str | None) -> dict[str, Any]:
        is_orca = "wall_clock_utc" in entry
        known: dict[str, Any] = {}
        for spelling, value in entry.items():
            key = column_key(str(spelling))
            key = (_ORCA_KEYS if is_orca else _SYNONYMS).get(key, key)
            is_blank = value is None or (isinstance(value, str) and value.strip().lower() in _blanks(key))
            if is_blank or (is_orca and key in _ORCA_SCHEDULE_KEYS):
                continue
            if key in known:
                raise InputError(f"`{key}` is given twice", file=file, place=place)
            if key in Event.model_fields:
                known[key] = value
            elif close := difflib.get_close_matches(key, Event.model_fields, n=1, cutoff=0.75):
                raise InputError(f"unknown key {spelling!r}; did you mean `{close[0]}`?", file=file, place=place)
            else:
                self._unused_keys.add(str(spelling)[:60])
        return known


def in_utc(moment: datetime, zone: tzinfo, file: Path, place: str | None) -> datetime:
    if not 1970 < moment.year < 2262:
        raise InputError(f"the year {moment.year} is out of range", file=file, place=place)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            cause = f"{moment:%Y-%m-%d %H:%M} falls in a change of clocks in {zone}; add its UTC offset"
            raise InputError(cause, file=file, place=place)
    return moment.astimezone(UTC)


def listed_names(given: object) -> list[str]:
    names = given if isinstance(given, list) else re.split(r"[,;|\n]", as_text(given))
    return list(dict.fromkeys(filter(None, (service_name(as_text(name).strip()) for name in names))))


def table_rows(file: Path, needed: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for batch in read_table(file, needed):
        for row, *cells in zip(
            *(column.to_pylist() for column in (batch.row_numbers, *batch.columns.values())), strict=True
        ):
            yield f"row {row}", dict(zip(batch.columns, cells, strict=True))


def _blanks(key: str) -> tuple[str, ...]:
    return NO_VALUE if key in ("end", "service", "kind") else ("",)


def _entries(file: Path) -> Iterator[tuple[str | None, Any]]:
    if not head_of(file).strip():  # More likely a failed export than a recording with no fault.
        raise InputError("the file is empty; if there was no event, write a CSV header alone, or []", file=file)
    if file.suffix.lower() in (".csv", ".tsv"):
        yield from table_rows(file, ("id", "fault", "start"))
        return
    document = read_document(file)
    if isinstance(document, dict):
        if "wall_clock_utc" in document or "fault" in document:
            yield None, document
            return
        document = document.get("events", document.get("incidents", document))
    if not isinstance(document, list | None):
        raise InputError("expected a list of events, each with `id`, `fault` and `start`", file=file)
    for number, entry in enumerate(document or [], 1):
        yield f"event {number}", entry
