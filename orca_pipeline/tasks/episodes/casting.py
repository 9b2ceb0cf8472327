"""Who appears in a moment's report, in which role, and with which lines."""

import random
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from orca_pipeline.curation.evidence import FALLING, Evidence, Item, Signal
from orca_pipeline.tasks.episodes.episode import Fault, Key, Tier, reachable
from orca_pipeline.tasks.episodes.readings import Move, Reading, pattern_of
from orca_pipeline.tasks.episodes.report import write_line
from orca_pipeline.tasks.episodes.service_map import ServiceMap

_SIGNALS: tuple[Signal, ...] = ("trace", "log", "metric")
_SERVICES_SHOWN: dict[Tier, int] = {"easy": 6, "medium": 6, "hard": 7}
_MOST_SYMPTOMS: dict[Tier, int] = {"easy": 0, "medium": 3, "hard": 2}
_FEWEST_BYSTANDERS: dict[Tier, int] = {"easy": 2, "medium": 1, "hard": 1}
_DRAFTS = 10
_LOUDEST_CONSIDERED = 3
# Bystanders are mostly services that are to blame at other times, or a service's record would give it away.
_USUAL_SUSPECT_WEIGHT = 6


class UnfitError(Exception):
    """The moment makes no fair episode."""


class Draft(NamedTuple):
    blocks: dict[str, list[Reading]]
    key: Key


class Scene:
    """One moment: what the evidence and the readings together say of each service."""

    def __init__(
        self,
        faults: Sequence[tuple[Evidence, Sequence[Item]]],
        readings: Sequence[Reading],
        service_map: ServiceMap,
        *,
        touched: Collection[str],
        tolerated: Collection[str],
    ) -> None:
        """Each fault comes with its items that show by now. `touched` are services with any evidence in the outage."""
        self._tolerated = tuple(sorted(tolerated))
        self._readings: dict[str, list[tuple[Reading, Move]]] = {}
        for reading in readings:
            self._readings.setdefault(reading.service, []).append((reading, reading.move()))
        self._choices: dict[tuple[str, bool], list[list[Reading]]] = {}
        self._telling: dict[str, list[Reading]] = {}
        accused = [service for evidence, _ in faults for service in evidence.incident.services]
        if len(set(accused)) < len(accused):
            raise UnfitError("it shares a service with another fault that is on")
        self.faults = tuple(self._fault(evidence, items) for evidence, items in faults)
        others = [service for service in sorted(self._readings) if service not in {*accused, *tolerated}]
        self._affected = {item.service for evidence, _ in faults for item in evidence.items} - set(accused)
        self._symptoms: list[str] = []
        for service in others:
            reached = reachable(service_map.depends_on, service)
            if reached & set(accused):
                self._affected.add(service)
            # What a culprit calls suffers only from its traffic: failures there would point at the wrong service.
            items = [
                item
                for evidence, shown in faults
                for item in shown
                if reached & set(evidence.incident.services) or item.change == "multiplied"
            ]
            if service not in service_map.clients and (lines := self._showing(service, items, "rose")):
                self._telling[service] = lines
                self._symptoms.append(service)
        self._others = [service for service in others if service not in service_map.clients]
        self._untouched = [service for service in self._others if service not in {*touched, *self._affected}]

    def _fault(self, evidence: Evidence, items: Sequence[Item]) -> Fault:
        incident = evidence.incident
        own = [item for item in items if item.attribution == "signal"]
        rises = any(item.change not in FALLING for item in evidence.items if item.service in incident.services)
        # The service where the change starts is the one to show.
        for service in sorted(
            incident.services, key=lambda name: not any(i.at_source for i in own if i.service == name)
        ):
            if lines := self._showing(service, own, "rose" if rises else "fell"):
                self._telling[service] = lines
                services = tuple(dict.fromkeys((service, *incident.services)))
                return Fault(incident_id=incident.id, services=services, kinds=incident.kinds)
        raise UnfitError("a fault that is on is too faint for a report's figures")

    def _showing(self, service: str, items: Sequence[Item], move: Move) -> list[Reading]:
        """The service's readings that evidence vouches for, the most telling first."""
        items = [item for item in items if item.service == service and (item.change in FALLING) == (move == "fell")]
        cited, sources = set(map(pattern_of, items)), {pattern_of(item) for item in items if item.at_source}
        found = [each for each, moved in self._readings.get(service, ()) if moved == move and each[:3] in cited]
        return sorted(found, key=lambda each: (each[:3] not in sources, -each.alarm()))

    def cast(self, tier: Tier, usual_suspects: Collection[str], chance: random.Random) -> Draft:
        """Of several drafts, the one whose culprit is nearest to a rank in length and in mentions that is drawn first."""
        pool = [s for s in (self._others if tier == "easy" else self._untouched) if self._choices_of(s, tier != "easy")]
        if tier == "medium" and not self._symptoms:
            raise UnfitError("no other service suffers from it")
        if len(pool) < _FEWEST_BYSTANDERS[tier]:
            raise UnfitError("too few other services are healthy")
        targets = (chance.random(), chance.random())
        drafts = [self._draft(tier, pool, usual_suspects, chance) for _ in range(_DRAFTS)]
        written: dict[Reading, str] = {}

        def distance(draft: Draft) -> float:
            texts = {
                service: " ".join(written.get(each) or written.setdefault(each, write_line(each)) for each in block)
                for service, block in draft.blocks.items()
            }
            whole = " ".join(texts.values())
            measures = ({s: len(text) for s, text in texts.items()}, {s: mentions(s, whole) for s in texts})
            culprits = [fault.services[0] for fault in self.faults]
            ranks = (sum(_rank(measure, culprit) for culprit in culprits) / len(culprits) for measure in measures)
            return sum(abs(rank - target) for rank, target in zip(ranks, targets, strict=True))

        best = min(drafts, key=distance)
        order = chance.sample(sorted(best.blocks), len(best.blocks))
        return Draft({service: best.blocks[service] for service in order}, best.key)

    def _draft(self, tier: Tier, pool: Sequence[str], usual_suspects: Collection[str], chance: random.Random) -> Draft:
        most = min(_MOST_SYMPTOMS[tier], len(self._symptoms))
        symptoms = chance.sample(self._symptoms, chance.randint(min(1, most), most))
        room = max(_SERVICES_SHOWN[tier] - len(self.faults) - len(symptoms), _FEWEST_BYSTANDERS[tier])
        lots = {s: chance.expovariate(_USUAL_SUSPECT_WEIGHT if s in usual_suspects else 1) for s in pool}
        bystanders = sorted(pool, key=lots.__getitem__)[:room]
        troubled = (*(fault.services[0] for fault in self.faults), *symptoms)
        blocks = {service: self._block(service, self._telling[service], False, chance) for service in troubled}
        blocks |= {service: self._block(service, [], tier != "easy", chance) for service in bystanders}
        key = Key(
            faults=self.faults,
            symptoms=tuple(sorted(symptoms)),
            bystanders=tuple(sorted(bystanders)),
            also_affected=tuple(sorted(self._affected - blocks.keys())),
            tolerated=self._tolerated,
        )
        return Draft(blocks, key)

    def _block(self, service: str, telling: Sequence[Reading], loud: bool, chance: random.Random) -> list[Reading]:
        """One line of each signal that the service has."""
        lines = {choices[0].signal: chance.choice(choices) for choices in self._choices_of(service, loud)}
        lines |= {reading.signal: reading for reading in reversed(telling)}
        return [lines[signal] for signal in _SIGNALS if signal in lines]

    def _choices_of(self, service: str, loud: bool) -> list[list[Reading]]:
        """By signal, lines that show no fault. Loud ones look the worst, and include logs that happen to have risen."""
        if (service, loud) not in self._choices:
            harmless = [
                reading
                for reading, move in self._readings[service]
                if reading.now.records and (move == "steady" or (loud and reading.signal == "log"))
            ]
            by_signal = ([reading for reading in harmless if reading.signal == signal] for signal in _SIGNALS)
            self._choices[service, loud] = [_loudest(found) if loud else found for found in by_signal if found]
        return self._choices[service, loud]


def _loudest(readings: Sequence[Reading]) -> list[Reading]:
    ordered = sorted(readings, key=lambda reading: -reading.alarm())[:_LOUDEST_CONSIDERED]
    return [reading for reading in ordered if reading.alarm() > ordered[0].alarm() - 1]


def mentions(service: str, text: str) -> int:
    """How often a word starts with the service's name, so that `ProductCatalogService` counts too."""
    spelling = "[ _-]?".join(map(re.escape, re.split("[ _-]", service)))
    return len(re.findall(rf"\b{spelling}", text, re.IGNORECASE))


def _rank(measure: Mapping[str, int], service: str) -> float:
    """From 0 to 1."""
    own = measure[service]
    return sum((other < own) + (other == own) / 2 for other in measure.values()) / len(measure)
