"""How far the prompt alone gets an attacker who has the public split."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from orca_pipeline.grading.scoring import score
from orca_pipeline.identity import seed_for
from orca_pipeline.publishing.audit.folders import Contents, TaskFolder, each
from orca_pipeline.publishing.audit.guessers import Example, Floats, folds, guess_answers, guess_controls
from orca_pipeline.publishing.audit.report import AnswerBaseline, Baselines, ControlBaseline, GuessScore, TierScores
from orca_pipeline.tasks.rca.task import DIFFICULTIES

_RESAMPLES = 1000

_Trial = tuple[Sequence[Example], Sequence[Example]]
"""What to fit on, and what to score on."""


def measure_baselines(contents: Contents) -> Baselines:
    examples: dict[str, list[Example]] = {"public": [], "private": []}

    def note(task: TaskFolder) -> list[str]:
        metadata = task.config["metadata"]
        if all(cause.services for cause in task.key.required):
            incident = f"{task.recording} {metadata['incident_time']}"
            examples[task.dataset].append(Example(task.prompt, task.key, metadata["difficulty"], incident))
        return []

    list(each(contents.answered, note))  # A task that cannot be read fails in the checks.
    return score_guesses(examples["public"], examples["private"])


def score_guesses(public: Sequence[Example], private: Sequence[Example]) -> Baselines:
    trials: list[_Trial] = [(public, private)]
    if not private:
        trials = [(list(compress(public, ~held)), list(compress(public, held))) for held in folds(public)]
    answer, control = _answer_baseline(trials), _control_baseline(trials)
    return Baselines(
        method="fitted on public, scored on private" if private else "cross-validated by incident",
        answer=answer,
        control=control,
        warnings=tuple(warning for baseline in (answer, control) if baseline for warning in baseline.warnings),
    )


def _answer_baseline(trials: Sequence[_Trial]) -> AnswerBaseline | None:
    graded: list[tuple[str, list[dict[str, float]]]] = []
    for trial in trials:
        known, scored = ([example for example in side if example.key.required] for side in trial)
        if known and scored:
            for example, guesses in zip(scored, guess_answers(known, [e.prompt for e in scored]), strict=True):
                graded.append((example.tier, [score(claims, example.key).rewards for claims in guesses]))
    if not graded:
        return None
    tiers = {tier: [pair for of, pair in graded if of == tier] for tier in DIFFICULTIES}
    return AnswerBaseline(
        overall=_tier_scores([pair for _, pair in graded]),
        by_tier={tier: _tier_scores(pairs) for tier, pairs in tiers.items() if pairs},
    )


def _tier_scores(pairs: Sequence[Sequence[dict[str, float]]]) -> TierScores:
    blind, most_common = (
        GuessScore(
            mean_reward=round(sum(each["reward"] for each in rewards) / len(rewards), 4),
            solved=round(sum(each["reward"] == 1 for each in rewards) / len(rewards), 4),
            service_and_kind=round(sum(each["rca_accuracy"] for each in rewards) / len(rewards), 4),
        )
        for rewards in zip(*pairs, strict=True)
    )
    return TierScores(tasks=len(pairs), blind=blind, most_common=most_common)


def _control_baseline(trials: Sequence[_Trial]) -> ControlBaseline | None:
    scored: list[Example] = []
    guesses: list[float] = []
    for known, held in trials:
        is_control = [not example.key.required for example in known]
        if held and any(is_control) and not all(is_control):
            scored += held
            # Less each fit's own share of controls, which is highest just where the tasks held out have fewest.
            guesses += list((guess_controls(known, [each.prompt for each in held]) - np.mean(is_control)).round(6))
    controls = np.array([not example.key.required for example in scored])
    if controls.all() or not controls.any():
        return None
    incidents, incident_of = np.unique([example.incident for example in scored], return_inverse=True)
    count = len(incidents)
    draws = np.random.default_rng(seed_for("control baseline")).multinomial(count, [1 / count] * count, _RESAMPLES)
    weights = np.vstack([np.ones(count), draws])[:, incident_of]
    auc, *resampled = _aucs(np.array(guesses), weights * controls, weights * ~controls)
    low, high = np.nanquantile(resampled, [0.025, 0.975]) if count > 1 else (0, 1)
    return ControlBaseline(
        tasks=len(scored), controls=int(controls.sum()), auc=round(auc, 4), auc_interval=(round(low, 4), round(high, 4))
    )


def _aucs(guesses: Floats, controls: Floats, others: Floats) -> Floats:
    """For each row of weights, the chance that a control outranks another task. Ties count half."""
    order = np.argsort(guesses)
    firsts = np.unique(guesses[order], return_index=True)[1]
    controls, others = (np.add.reduceat(weights[:, order], firsts, axis=1) for weights in (controls, others))
    wins = (controls * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(wins / (controls.sum(axis=1) * others.sum(axis=1)))
