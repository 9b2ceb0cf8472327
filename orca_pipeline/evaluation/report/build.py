"""From loaded trials to the numbers of a report."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from statistics import fmean

from orca_pipeline.evaluation.loading import Contestant, LoadedTrials, TrialRow, observations
from orca_pipeline.evaluation.report.model import (
    OVERALL,
    AgentResult,
    Breakdown,
    Comparison,
    LeftOut,
    Report,
    Slice,
    Tasks,
    Usage,
)
from orca_pipeline.evaluation.scores import METRICS
from orca_pipeline.evaluation.statistics import board_metric, compare, estimate, holm
from orca_pipeline.publishing.audit.baselines import measure_baselines
from orca_pipeline.publishing.audit.folders import read_contents
from orca_pipeline.publishing.audit.triage import triage_baselines
from orca_pipeline.publishing.revision import Revision
from orca_pipeline.tasks.rca.task import DIFFICULTIES

_BREAKDOWNS: dict[Tasks, tuple[Breakdown, ...]] = {
    "rca": ("overall",),
    "incident": ("overall", "difficulty", "section", "fault"),
    "control": ("overall", "difficulty", "section"),
    "triage": ("overall", "difficulty"),
}
MAIN_SCORES: tuple[tuple[Tasks, str], ...] = (("rca", "reward"), ("incident", "rca_accuracy"), ("triage", "passed"))
_OF_ALL_RCA_TASKS = ("reward", "invalid", "timed_out")
_ZERO_IF_UNSCORED = ("reward", "rca_accuracy", "rca_depth", "passed")
_BOARD = {
    "rca_accuracy_incident_medium": ("rca_accuracy", "medium"),
    "rca_accuracy_incident_hard": ("rca_accuracy", "hard"),
    "hallucinate_any_incident": ("hallucinate_any", None),
}
_UNKNOWN = "unknown"
_FEW_CLUSTERS = 10


def build_report(loaded: LoadedTrials, revision: Revision | None = None) -> Report:
    """With the revision, its blind baselines are measured too."""
    groups = loaded.by_contestant()
    label_of = labels(list(groups))
    agents = sorted((_agent_result(label_of[who], who, rows) for who, rows in groups.items()), key=_standing)
    rows_of = {label_of[who]: rows for who, rows in groups.items()}
    tasks = [row.task for row in loaded.rows if row.task]
    kinds = {task.kind for task in tasks}
    left_out = [
        LeftOut(trial=row.trial.name, status="unscored", agent=label_of[row.contestant], reason=row.unscored)
        for row in loaded.rows
        if row.unscored
    ]
    left_out += [LeftOut(trial=name, status="damaged", agent=None, reason=why) for name, why in loaded.damaged]
    return Report(
        revision=revision.id if revision else None,
        sources=_distinct(task.source for task in tasks),
        trials=len(loaded.rows) + len(loaded.damaged),
        agents=tuple(agents),
        comparisons=tuple(_comparisons({agent.label: rows_of[agent.label] for agent in agents})),
        baselines=measure_baselines(read_contents(revision)) if revision and kinds - {"triage"} else None,
        triage_baselines=triage_baselines(revision) if revision and "triage" in kinds else None,
        left_out=tuple(left_out),
        warnings=(*loaded.warnings, *_warnings(agents, rows_of)),
    )


def labels(contestants: Sequence[Contestant]) -> dict[Contestant, str]:
    """For each, the shortest name that no other has."""

    def names(who: Contestant) -> list[str]:
        short, effort = (who.model or "").rpartition("/")[2], f" ({who.effort})" if who.effort else ""
        # The slash of a provider is also found in names such as `</b>`, so only a plain name is cut.
        plain = short and all(letter.isalnum() or letter in "/._-:@" for letter in who.model or "")
        model = short if plain else who.model
        if not model:
            return [who.agent, who.agent + effort]
        return [model, model + effort, f"{who.agent}, {model}{effort}", f"{who.agent}, {who.model}{effort}"]

    uses = Counter(name for who in contestants for name in set(names(who)))
    chosen: dict[Contestant, str] = {}
    for number, who in enumerate(contestants, 1):
        name = next((name for name in names(who) if uses[name] == 1), names(who)[-1])
        chosen[who] = f"{name} #{number}" if name in chosen.values() else name
    return chosen


def _agent_result(label: str, who: Contestant, rows: Sequence[TrialRow]) -> AgentResult:
    return AgentResult(
        label=label,
        agent=who.agent,
        model=who.model,
        effort=who.effort,
        versions=_distinct(row.trial.agent_version for row in rows),
        judges=_distinct(row.judge for row in rows),
        trials=len(rows),
        unscored=sum(row.unscored is not None for row in rows),
        exceptions=dict(sorted(Counter(filter(None, (row.trial.exception_type for row in rows))).items())),
        usage=_usage(rows),
        board=_board(_on("incident", rows)),
        slices=tuple(_slices(rows)),
    )


def _on(tasks: Tasks, rows: Sequence[TrialRow]) -> list[TrialRow]:
    kinds = ("incident", "control") if tasks == "rca" else (tasks,)
    return [row for row in rows if row.task and row.task.kind in kinds]


def _slices(rows: Sequence[TrialRow]) -> Iterator[Slice]:
    for tasks, breakdowns in _BREAKDOWNS.items():
        for by in breakdowns:
            groups: dict[str, list[TrialRow]] = {}
            for row in _on(tasks, rows):
                groups.setdefault(OVERALL if by == "overall" else getattr(row.task, by) or _UNKNOWN, []).append(row)
            for value in sorted(groups, key=value_order):
                yield _slice(tasks, by, value, groups[value])


def value_order(value: str) -> tuple[int, str]:
    """Tiers from easy to hard, and anything else by name."""
    tiers: Sequence[str] = DIFFICULTIES
    return tiers.index(value) if value in tiers else len(tiers), value


def _slice(tasks: Tasks, by: Breakdown, value: str, rows: Sequence[TrialRow]) -> Slice:
    events = [row.task.events for row in rows if row.task and not row.unscored]
    unscored = len(rows) - len(events)
    names = _OF_ALL_RCA_TASKS if tasks == "rca" else METRICS
    metrics = {name: estimate(seen) for name in names if (seen := observations(rows, name))}
    return Slice(
        tasks=tasks,
        by=by,
        value=value,
        scored=len(events),
        unscored=unscored,
        mean_events=fmean(events) if events and tasks != "triage" else None,
        metrics=metrics,
        unscored_as_zero={
            name: found.mean * (found.n / (found.n + unscored))
            for name, found in metrics.items()
            if name in _ZERO_IF_UNSCORED
        },
    )


def _board(incidents: Sequence[TrialRow]) -> dict[str, float | str | None]:
    board: dict[str, float | str | None] = {}
    for key, (metric, tier) in _BOARD.items():
        seen = observations((row for row in incidents if row.task and tier in (None, row.task.difficulty)), metric)
        board[key], board[f"{key}_stderr"], board[f"{key}_display"] = board_metric(seen) if seen else (None,) * 3
    return board


def _usage(rows: Sequence[TrialRow]) -> Usage:
    def known(name: str) -> list[float]:
        return [value for row in rows if (value := getattr(row.trial, name)) is not None]

    def tokens(name: str) -> int | None:
        return int(sum(counts)) if (counts := known(name)) else None

    costs, durations = known("cost_usd"), known("duration_s")
    return Usage(
        input_tokens=tokens("input_tokens"),
        cache_tokens=tokens("cache_tokens"),
        output_tokens=tokens("output_tokens"),
        cost_usd=math.fsum(costs) if costs else None,
        trials_with_cost=len(costs),
        mean_duration_s=fmean(durations) if durations else None,
    )


def _standing(agent: AgentResult) -> list[float]:
    found = (agent.estimate("reward", "rca"), agent.estimate("passed", "triage"))
    return [-each.task_mean if each else 1 for each in found]


def _comparisons(rows_of: dict[str, list[TrialRow]]) -> Iterator[Comparison]:
    for tasks, metric in MAIN_SCORES:
        seen = {label: observations(_on(tasks, rows), metric) for label, rows in rows_of.items()}
        pairs = [(a, b, found) for a, b in combinations(seen, 2) if (found := compare(seen[a], seen[b]))]
        for (a, b, found), adjusted in zip(pairs, holm([found.p_value for *_, found in pairs]), strict=True):
            yield Comparison(first=a, second=b, tasks=tasks, metric=metric, difference=found, adjusted_p_value=adjusted)


def _warnings(agents: Sequence[AgentResult], rows_of: dict[str, list[TrialRow]]) -> Iterator[str]:
    for agent in agents:
        if len(agent.versions) > 1:
            yield f"{agent.label} pools several versions of its agent: {', '.join(agent.versions)}."
        depth, rewarded = agent.estimate("rca_depth"), agent.estimate("reward")
        if depth and rewarded and depth.n < rewarded.n:
            yield f"{agent.label} has a judge's verdict for {depth.n:,} of its {rewarded.n:,} scored incident trials."
    if len(judges := _distinct(judge for agent in agents for judge in agent.judges)) > 1:
        yield f"The verdicts come from several judges: {', '.join(judges)}."
    for tasks in ("rca", "triage"):
        covered = {
            frozenset(each.task for each in observations(_on(tasks, rows), "reward")) for rows in rows_of.values()
        }
        if len(covered - {frozenset()}) > 1:
            yield "The agents were not all scored on the same tasks. The paired comparisons use those that two share."
            break
    counts = [found.clusters for agent in agents if (found := agent.estimate("reward"))]
    if counts and max(counts) < _FEW_CLUSTERS:
        yield f"Incidents behind the tasks: {max(counts)}. With so few, the intervals are wide."


def _distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, values))))
