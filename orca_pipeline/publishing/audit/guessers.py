"""Attackers that see prompts and never telemetry. Each is fitted on some tasks, and then guesses on others."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orca_pipeline.grading.findings import Claim, plain_service
from orca_pipeline.grading.scoring import ONSET_TOLERANCE, Key
from orca_pipeline.publishing.audit.folders import Prompt

Floats = NDArray[np.float64]
Answer = tuple[tuple[str, str], ...]
"""The service and kind of each cause."""

_MINUTE = timedelta(minutes=1)
_MOST_FEATURES = 600
_PENALTIES = (0.3, 3.0, 30.0, 300.0)
_FOLDS = 5
_OFFSETS_MINUTES = np.array(sorted(range(-1440, 241, 5), key=abs))
_FEWEST_FOR_A_RULE = 5


class Example(NamedTuple):
    prompt: Prompt
    key: Key
    tier: str
    incident: str
    """What it was made from. Tasks of one incident are near copies, so they are never fitted on and scored at once."""

    @property
    def answer(self) -> Answer:
        causes = self.key.required
        return tuple(sorted((plain_service(c.services[0]), c.kinds[0] if c.kinds else "errors") for c in causes))


def folds(examples: Sequence[Example]) -> list[NDArray[np.bool_]]:
    """Masks that each hold some whole incidents; none where there is only one incident."""
    number = {incident: index for index, incident in enumerate(sorted({each.incident for each in examples}))}
    fold = np.array([number[each.incident] % _FOLDS for each in examples])
    return [fold == index for index in range(min(_FOLDS, len(number)))] if len(number) > 1 else []


def guess_controls(known: Sequence[Example], prompts: Sequence[Prompt]) -> Floats:
    """Higher for a likelier control."""
    return _predict(known, np.array([[not each.key.required] for each in known], dtype=float), prompts)[:, 0]


def guess_answers(known: Sequence[Example], prompts: Sequence[Prompt]) -> list[tuple[list[Claim], list[Claim]]]:
    """For each prompt, the claims of the fitted guess and those of the most common answer, with the same start."""
    given = [each.answer for each in known]
    answers = [answer for answer, _ in Counter(given).most_common()]
    scores = _predict(known, np.eye(len(answers))[[answers.index(answer) for answer in given]], prompts)
    return [
        (_claims(answers[best], start), _claims(answers[0], start))
        for best, start in zip(scores.argmax(axis=1), _guess_starts(known, prompts), strict=True)
    ]


def _claims(answer: Answer, start: datetime) -> list[Claim]:
    return [Claim(service, kind, start) for service, kind in answer]


def _wording(prompt: Prompt) -> str:
    """How the time is reported: `at`, `around`, `between` or `sometime`."""
    return " ".join(prompt.reported.split()[:2])


def _anchors(prompt: Prompt) -> list[datetime]:
    start, end = prompt.window
    middle = start + (end - start) / 2
    return [start, middle, end, prompt.present, middle.replace(minute=0, second=0)]


def _guess_starts(known: Sequence[Example], prompts: Sequence[Prompt]) -> list[datetime]:
    """For each wording, the offset from one of the prompt's moments that would have been right most often."""
    hits = np.zeros((len(known), len(_anchors(known[0].prompt)), len(_OFFSETS_MINUTES)), dtype=np.bool_)
    for row, example in enumerate(known):
        cause = example.key.required[0]
        for column, anchor in enumerate(_anchors(example.prompt)):
            first, last = cause.earliest - ONSET_TOLERANCE - anchor, cause.latest + ONSET_TOLERANCE - anchor
            hits[row, column] = (first / _MINUTE <= _OFFSETS_MINUTES) & (last / _MINUTE >= _OFFSETS_MINUTES)
    wordings = np.array([_wording(each.prompt) for each in known])
    rules = {}
    for wording in set(map(_wording, prompts)):
        same = wordings == wording
        counts = (hits[same] if same.sum() >= _FEWEST_FOR_A_RULE else hits).sum(axis=0)
        best, offset = divmod(int(counts.argmax()), len(_OFFSETS_MINUTES))
        rules[wording] = (best, int(_OFFSETS_MINUTES[offset]) * _MINUTE)
    return [_anchors(prompt)[rules[_wording(prompt)][0]] + rules[_wording(prompt)][1] for prompt in prompts]


def _features(prompt: Prompt) -> set[str]:
    words = re.findall(r"\w+", prompt.complaint.lower())
    found = {*words, *map(" ".join, pairwise(words)), f"said {prompt.complaint}", f"day {prompt.weekday}"}
    found |= {f"seen {word}" for word in re.findall(r"[a-z]+", prompt.reported.lower())}
    lengths = {
        "delay": prompt.present - prompt.window.start,
        "since": prompt.present - prompt.window.end,
        "window": prompt.window.length,
        "look-back": prompt.present - (prompt.view_start or prompt.present),
    }
    for name, length in lengths.items():
        minutes = round(length / _MINUTE)
        found |= {f"{name} = {minutes}", f"{name} ~ {minutes.bit_length()} {_wording(prompt)}"}
        found |= {f"{name} > {2**power}" for power in range(minutes.bit_length())}
    for name, moment in (("now", prompt.present), ("from", prompt.window.start), ("to", prompt.window.end)):
        hour = (prompt.local_hour - (prompt.present - moment) / timedelta(hours=1)) % 24
        found |= {f"{name} in {width} h: {hour // width}" for width in (1, 3, 6)}
        found |= {f"{name} on {step} min" for step in (1, 5, 15, 60) if not (moment.minute % step or moment.second)}
    return found


def _predict(known: Sequence[Example], targets: Floats, prompts: Sequence[Prompt]) -> Floats:
    """Ridge regression on the prompts' features, with the penalty that does best on incidents held out."""
    features = [_features(prompt) for prompt in (*(each.prompt for each in known), *prompts)]
    counts = Counter(feature for found in features[: len(known)] for feature in found)
    kept = sorted(counts, key=lambda feature: (-counts[feature], feature))[:_MOST_FEATURES]
    column = {feature: index for index, feature in enumerate(kept)}
    matrix = np.zeros((len(features), len(kept)))
    for row, found in enumerate(features):
        matrix[row, [column[feature] for feature in found if feature in column]] = 1
    seen, unseen = matrix[: len(known)], matrix[len(known) :]
    errors = np.zeros(len(_PENALTIES))
    for held in folds(known):
        guesses = _ridge(seen[~held], targets[~held], seen[held], _PENALTIES)
        errors += [np.square(guess - targets[held]).sum() for guess in guesses]
    # Rounded, so that the last bits of a sum never break a tie.
    return _ridge(seen, targets, unseen, [_PENALTIES[int(errors.argmin())]])[0].round(9)


def _ridge(seen: Floats, targets: Floats, unseen: Floats, penalties: Sequence[float]) -> list[Floats]:
    centre, mean = seen.mean(axis=0), targets.mean(axis=0)
    seen, unseen, targets = seen - centre, unseen - centre, targets - mean
    # The same solution either way; the smaller system is quicker.
    if len(seen) < seen.shape[1]:
        gram, left, right = seen @ seen.T, unseen @ seen.T, targets
    else:
        gram, left, right = seen.T @ seen, unseen, seen.T @ targets
    return [left @ np.linalg.solve(gram + penalty * np.eye(len(gram)), right) + mean for penalty in penalties]
