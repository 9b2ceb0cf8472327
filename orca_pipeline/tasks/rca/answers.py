"""Decides each task's answer key.

A fault is required when it shows in the view, was showing in the window, and fits the complaint. The task's own
incident always is. Every other listed fault in the view is tolerated.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from orca_pipeline.curation.evidence import Evidence, Origin
from orca_pipeline.documents import Stored
from orca_pipeline.recording.events import Incident
from orca_pipeline.recording.recording import Recording
from orca_pipeline.tasks.ramps import Ramp, group_ramps
from orca_pipeline.tasks.rca.specs import Specs
from orca_pipeline.tasks.rca.task import Cause, Decision, Spec, Task, Topic
from orca_pipeline.tasks.rca.topics import find_sightings
from orca_pipeline.tasks.rca.visibility import Showing, Visibility
from orca_pipeline.tasks.rejection import Rejection

STAGE = "answers"
# Users cannot tell these apart.
_ALIKE = ({"http_5xx", "http_timeout"}, {"http_timeout", "slow_response"}, {"visual_degradation", "partial_content"})


class Answers(Stored):
    recording: str
    tasks: tuple[Task, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    """All that was dropped from the recording, the specs' rejections included."""


class Candidate(NamedTuple):
    """An incident that was showing in a task's window."""

    evidence: Evidence
    topics: tuple[Topic, ...]
    """What could be noticed of it in that window."""


class Verdict(NamedTuple):
    fits: bool
    reason: str
    decided_by: Origin = "rule"


FitJudge = Callable[[str, Topic, Sequence[Candidate]], Sequence[Verdict]]
"""Says of each candidate whether it fits a complaint. It is asked once for each complaint and set of candidates."""


def fit_by_rules(complaint: str, topic: Topic, candidates: Sequence[Candidate]) -> list[Verdict]:
    if not topic.audience:
        return [Verdict(True, "it was showing in the window, and the complaint rules nothing out") for _ in candidates]
    return [
        Verdict(True, "it was showing in the window, and fits the complaint")
        if any(_fits(topic, seen) for seen in candidate.topics)
        else Verdict(False, "it was showing in the window, but does not fit the complaint")
        for candidate in candidates
    ]


def _fits(told: Topic, seen: Topic) -> bool:
    return (
        told.audience == seen.audience
        and told.area in ("", seen.area)
        and told.feature in ("", seen.feature)
        and (told.problem in ("", seen.problem) or {told.problem, seen.problem} in _ALIKE)
    )


def decide_answers(
    specs: Specs, recording: Recording, evidence: Mapping[str, Evidence], *, judge: FitJudge = fit_by_rules
) -> Answers:
    """`evidence` goes by incident id. It should hold excluded incidents too, or the tasks that tolerate them change."""
    decider = _Decider(specs, recording, evidence, judge)
    tasks, rejected = [], list(specs.rejected)
    for spec in specs.tasks:
        if spec.is_control or decider.showing(spec.event_id, spec):
            tasks.append(decider.decide(spec))
        else:
            reason = "its own incident does not show in its view"
            rejected.append(Rejection(recording=specs.recording, subject=spec.id, stage=STAGE, reason=reason))
    return Answers(recording=specs.recording, tasks=tuple(tasks), rejected=tuple(rejected))


class _Decider:
    def __init__(self, specs: Specs, recording: Recording, evidence: Mapping[str, Evidence], judge: FitJudge) -> None:
        accepted = {id_: found for id_, found in evidence.items() if found.status == "accepted"}
        self._visibility = {id_: Visibility(found, recording.info) for id_, found in accepted.items()}
        self._sightings = {id_: find_sightings(found, recording.system) for id_, found in accepted.items()}
        self._ramps = group_ramps(recording.incidents)
        self._excluded = frozenset(specs.excluded)
        self._judge = judge
        self._verdicts: dict[object, dict[str, Verdict]] = {}

    def showing(self, incident_id: str, spec: Spec) -> Showing | None:
        visibility = self._visibility.get(incident_id)
        return visibility.in_view(spec.view) if visibility else None

    def decide(self, spec: Spec) -> Task:
        begun = (tuple(step for step in ramp if step.start < spec.present) for ramp in self._ramps)
        ramps = [ramp for ramp in begun if any(step.period.overlaps(spec.view) for step in ramp)]
        own = next((ramp for ramp in ramps if not spec.is_control and spec.event_id in (s.id for s in ramp)), None)
        others = [ramp for ramp in ramps if ramp is not own]
        verdicts = {} if spec.is_control else self._judge_fit(spec, [step for ramp in others for step in ramp])
        causes = [self._cause(own, spec, Verdict(True, "the task was made from it"))] if own else []
        tolerated: list[Cause] = []
        for ramp in others:
            verdict = self._weigh(ramp, spec, verdicts)
            (causes if verdict.fits else tolerated).append(self._cause(ramp, spec, verdict))
        return Task(
            **dict(spec), causes=tuple(causes), tolerated=tuple(tolerated), provenance=_provenance(spec, causes)
        )

    def _judge_fit(self, spec: Spec, incidents: Iterable[Incident]) -> dict[str, Verdict]:
        topics: dict[str, tuple[Topic, ...]] = {}
        window = spec.window
        for incident in incidents:
            showing = self.showing(incident.id, spec)
            if incident.services and showing and showing.within(window):
                sightings = self._sightings[incident.id]
                topics[incident.id] = tuple(seen.topic for seen in sightings if seen.period.overlaps(window))
        key = (spec.complaint, spec.topic, tuple(topics.items()))
        if topics and key not in self._verdicts:
            candidates = [Candidate(self._visibility[id_].evidence, seen) for id_, seen in topics.items()]
            self._verdicts[key] = dict(zip(topics, self._judge(spec.complaint, spec.topic, candidates), strict=True))
        return self._verdicts.get(key, {})

    def _weigh(self, ramp: Ramp, spec: Spec, verdicts: Mapping[str, Verdict]) -> Verdict:
        """Exclusion is weighed last, so it changes only the tasks that would have required the incident."""
        judged = {step.id: verdicts[step.id] for step in ramp if step.id in verdicts}
        fitting = [id_ for id_, verdict in judged.items() if verdict.fits]
        if fitting:
            kept = (judged[id_] for id_ in fitting if id_ not in self._excluded)
            return next(kept, Verdict(False, "it is excluded by the settings", "override"))
        if judged:
            return next(iter(judged.values()))
        if not any(step.period.overlaps(spec.window) for step in ramp):
            return Verdict(False, "it ran outside the window")
        if not ramp[0].services:
            return Verdict(False, "no service is declared for it")
        return Verdict(False, "it ran in the window, but the view holds no evidence of it there")

    def _cause(self, ramp: Ramp, spec: Spec, verdict: Verdict) -> Cause:
        shown = {step.id: showing for step in ramp if (showing := self.showing(step.id, spec))}
        return Cause(
            fault=ramp[0].fault,
            incident_ids=tuple(step.id for step in ramp),
            shown_incident_ids=tuple(id_ for id_ in shown if not (verdict.fits and id_ in self._excluded)),
            services=ramp[0].services,
            kinds=tuple(dict.fromkeys(kind for step in ramp for kind in step.kinds)),
            injected_at=ramp[0].start,
            first_evidence_at=min((showing.period.start for showing in shown.values()), default=ramp[0].start),
            ended_at=min(max(step.end for step in ramp), spec.present),
            reason=verdict.reason,
            decided_by=verdict.decided_by,
        )


def _provenance(spec: Spec, causes: Iterable[Cause]) -> tuple[Decision, ...]:
    about = ", ".join(filter(None, dict(spec.topic).values())) or "nothing in particular"
    window = " to ".join(moment.isoformat() for moment in spec.window)
    decisions = [
        Decision(subject="complaint", decided_by=spec.worded_by, reason=f"worded for {spec.event_id}, about: {about}"),
        Decision(subject="window", decided_by="rule", reason=f"the reported time and the tolerance give {window}"),
        Decision(subject="split", decided_by="rule", reason=f"its view lies in the recording's {spec.split} time"),
        *(Decision(subject=f"cause {c.fault}", decided_by=c.decided_by, reason=c.reason) for c in causes),
    ]
    if spec.is_control:
        reason = "no event is listed in the window, no gap covers it, and its telemetry is quiet"
        decisions.append(Decision(subject="no incident", decided_by="measured", reason=reason))
    return tuple(decisions)
