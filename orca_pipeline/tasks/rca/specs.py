"""Crosses one recording's questions with the task matrix.

All that is drawn for a task follows from the secret, the recording's name and the task's own incident, so leaving out
one incident changes no other's specs.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from random import Random
from typing import TypeVar

from orca_pipeline.curation.evidence import Evidence
from orca_pipeline.documents import Stored
from orca_pipeline.identity import file_name, random_for
from orca_pipeline.periods import Period
from orca_pipeline.recording.events import Incident
from orca_pipeline.recording.recording import Recording
from orca_pipeline.tasks.rca.clock import MINUTE, floor_minute
from orca_pipeline.tasks.rca.controls import (
    Noisy,
    QuietTime,
    anchor_presents,
    anchored_slots,
    time_anchored,
    twin_starts,
)
from orca_pipeline.tasks.rca.matrix import Matrix, Minutes, Slot, name_slot
from orca_pipeline.tasks.rca.questions import Question, Questions
from orca_pipeline.tasks.rca.task import DIFFICULTIES, Spec
from orca_pipeline.tasks.rca.timing import Timer, Timing, Unfit
from orca_pipeline.tasks.rca.visibility import Visibility
from orca_pipeline.tasks.rejection import EXCLUDED, Rejection

STAGE = "task_specs"
_MEASUREMENTS_PER_TWIN = 4

T = TypeVar("T")


class Specs(Stored):
    recording: str
    excluded: tuple[str, ...] = ()
    """The ids of the incidents that the maintainer left out."""
    tasks: tuple[Spec, ...] = ()
    rejected: tuple[Rejection, ...] = ()


def plan_specs(
    name: str,
    recording: Recording,
    evidence: Mapping[str, Evidence],
    questions: Mapping[str, Questions],
    matrix: Matrix,
    *,
    excluded: Collection[str],
    secret: str,
    is_quiet: Callable[[Period], bool],
) -> Specs:
    """The mappings and `excluded` go by incident id. `is_quiet` measures a window in which no event is listed."""
    planner = _Planner(name, recording, matrix, secret, QuietTime(recording, is_quiet))
    for incident in recording.incidents:
        found, asked = evidence.get(incident.id), questions.get(incident.id)
        if incident.id in excluded:
            planner.reject(incident.id, EXCLUDED)
        elif found is None:
            planner.reject(incident.id, "it has not been curated", "rubrics")
        elif found.status != "accepted":
            planner.reject(incident.id, found.reason, "rubrics")
        elif not incident.services:
            planner.reject(incident.id, "no service is declared for it, and a guess never becomes an answer key")
        elif asked is None or not asked.questions:
            planner.reject(incident.id, "it has no question", "questions")
        else:
            planner.plan(incident, Visibility(found, recording.info), asked)
    return Specs(
        recording=name,
        excluded=tuple(incident.id for incident in recording.incidents if incident.id in excluded),
        tasks=tuple(sorted(planner.specs.values(), key=lambda spec: spec.id)),
        rejected=tuple(dict.fromkeys(planner.rejected)),
    )


class _Planner:
    def __init__(self, name: str, recording: Recording, matrix: Matrix, secret: str, quiet: QuietTime) -> None:
        self.specs: dict[str, Spec] = {}
        self.rejected: list[Rejection] = []
        self._name, self._recording, self._matrix, self._secret, self._quiet = name, recording, matrix, secret, quiet
        self._timer = Timer(recording, matrix)
        self._anchors = anchor_presents(recording, matrix.control, self._timer)
        self._prompts: set[tuple[str, str, datetime]] = set()

    def reject(self, subject: str, reason: str, stage: str = STAGE) -> None:
        self.rejected.append(Rejection(recording=self._name, subject=subject, stage=stage, reason=reason))

    def plan(self, incident: Incident, visibility: Visibility, questions: Questions) -> None:
        try:
            split = self._timer.split_at(incident.start)
        except Unfit as unfit:
            self.reject(incident.id, str(unfit))
            return
        shown_at = visibility.first_shown_at(self._timer.splits[split])
        if shown_at is None:
            self.reject(incident.id, f"its evidence or its baseline lies outside the recording's {split} time")
            return
        lag = shown_at - incident.start
        chosen: list[Question] = []
        for difficulty in DIFFICULTIES:
            wordings = self._shuffled(questions.at(difficulty), "wordings", lambda question: question.id)
            chosen += wordings[: getattr(self._matrix.wordings, difficulty)]
        made = sum(self._plan_question(incident, visibility, question, lag) for question in chosen)
        if self._matrix.slots and not made:
            self.reject(incident.id, "no combination of the task matrix fits it")
        elif self._matrix.control.enabled and chosen:
            self._plan_anchored_controls(incident, chosen)
            self._plan_twins(incident, questions, chosen, lag)

    def _plan_question(self, incident: Incident, visibility: Visibility, question: Question, lag: timedelta) -> int:
        # Incidents that begin together could share a prompt and a present, so each waits a minute more than the last.
        minute = floor_minute(incident.start)
        wait = [other for other in self._recording.incidents if floor_minute(other.start) == minute].index(incident)
        made = 0
        for slot in self._shuffled(self._matrix.slots, question.id, name_slot):
            if made == self._matrix.timings_per_wording:
                break
            try:
                _check_tier(slot, question)
                later = slot._replace(delay=Minutes(slot.delay.low + wait, slot.delay.high + wait))
                timing = self._timer.draw(later, incident.start, lag, self._random(question.id, name_slot(slot)))
                _check_evidence(timing, visibility, question)
                self._add(incident, question, timing, name_slot(timing.slot))
                made += 1
            except Unfit as unfit:
                self.reject(self._task_id(question, name_slot(slot)), str(unfit))
        return made

    def _plan_anchored_controls(self, incident: Incident, chosen: Sequence[Question]) -> None:
        for label, present in self._anchors[incident.id].items():
            for slot in anchored_slots(self._matrix.control):
                suffix = f"control_{label}_{slot.phrasing}"
                for question in chosen:
                    try:
                        timing = time_anchored(present, slot, incident, self._timer)
                        self._add(incident, question, timing, suffix, self._quiet.around(timing.window))
                    except Unfit as unfit:
                        self.reject(self._task_id(question, suffix), str(unfit))

    def _plan_twins(self, incident: Incident, questions: Questions, chosen: Sequence[Question], lag: timedelta) -> None:
        for number in range(1, self._matrix.control.twins_per_incident + 1):
            random = self._random(incident.id, "twin", number)
            # Any wording of the tier: a twin that always shared one with a task could be found by counting repeats.
            question = random.choice(questions.at(random.choice(chosen).difficulty))
            try:
                self._plan_twin(incident, question, lag, random)
            except Unfit as unfit:
                self.reject(self._task_id(question, f"control_twin{number}"), str(unfit))

    def _plan_twin(self, incident: Incident, question: Question, lag: timedelta, random: Random) -> None:
        hours = self._matrix.control.twin_shift_hours
        starts = twin_starts(incident.start, self._timer, hours, random)
        measurements = 0
        for slot in random.sample(self._matrix.slots, len(self._matrix.slots)):
            for start in starts:
                try:
                    _check_tier(slot, question)
                    timing = self._timer.draw(slot, start, lag, random)
                    quiet_window = self._quiet.around(timing.window)
                    suffix = f"control_{start:%Y%m%dT%H%MZ}_{name_slot(timing.slot)}"
                    return self._add(incident, question, timing, suffix, quiet_window)
                except Noisy:
                    measurements += 1
                    if measurements == _MEASUREMENTS_PER_TWIN:
                        raise
                except Unfit:
                    continue
        raise Unfit(f"its split has no quiet, fully recorded window within {hours} hours of the incident's time of day")

    def _add(
        self, incident: Incident, question: Question, timing: Timing, suffix: str, quiet_window: Period | None = None
    ) -> None:
        """Adds a task, or with a quiet window a control."""
        task_id, prompt = self._task_id(question, suffix), (question.text, timing.reported_styled, timing.present)
        if prompt in self._prompts or task_id in self.specs:
            raise Unfit("another task has the same prompt and present")
        self._prompts.add(prompt)
        slot, fault = timing.slot, self._recording.system.faults.get(incident.fault)
        self.specs[task_id] = Spec(
            id=task_id,
            recording=self._name,
            source=self._recording.info.source,
            split=timing.split,
            qid=question.id,
            difficulty=question.difficulty,
            complaint=question.text,
            topic=question.topic,
            worded_by=question.worded_by,
            time_zone=self._timer.zone.key,
            present=timing.present,
            style=slot.style,
            phrasing=slot.phrasing,
            reported_styled=timing.reported_styled,
            reported=timing.reported,
            reported_period=timing.reported_period,
            reported_window=timing.reported_window,
            tolerance_minutes=timing.tolerance_minutes,
            view=timing.view,
            ttd_minutes=slot.delay.low,
            offset_minutes=(timing.reported - floor_minute(incident.start)) // MINUTE if timing.reported else None,
            range_window=slot.half_width_minutes or None,
            broad_category=slot.category or None,
            reported_correctly_specified=timing.correctly_specified and not quiet_window,
            event_id=incident.id,
            incident_time=incident.start,
            category=incident.category,
            flag=None if quiet_window else incident.fault,
            flag_description=fault.description if fault and not quiet_window else "",
            quiet_window=quiet_window,
        )

    def _task_id(self, question: Question, suffix: str) -> str:
        return f"{file_name(self._name)}_{question.id}_{suffix}"

    def _random(self, *identity: object) -> Random:
        return random_for(self._secret, STAGE, self._name, *identity)

    def _shuffled(self, choices: Iterable[T], purpose: str, name: Callable[[T], str]) -> list[T]:
        """Each choice draws its own rank, so adding one leaves the others in their order."""
        return sorted(choices, key=lambda choice: self._random("rank", purpose, name(choice)).random())


def _check_tier(slot: Slot, question: Question) -> None:
    if slot.style == "broad_range_day" and question.difficulty == "hard":
        raise Unfit("a hard complaint about a whole day would fit everything that happened on it")


def _check_evidence(timing: Timing, visibility: Visibility, question: Question) -> None:
    showing = visibility.in_view(timing.view)
    if showing is None:
        raise Unfit("the view holds no evidence with its baseline")
    if not showing.period.overlaps(timing.window):
        raise Unfit("the incident does not show within the tolerance of the reported time")
    if not showing.within(timing.window):
        raise Unfit("a gap covers its evidence at the reported time")
    if question.period and not question.period.overlaps(timing.window):
        raise Unfit("what the complaint describes was not seen within the tolerance of the reported time")
