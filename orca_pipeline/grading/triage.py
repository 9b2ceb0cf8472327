"""A triage task's verifier: NoiseBench's pass rule over an agent's `triage.json`, read as untrusted input."""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .findings import MAX_DEPTH, BadAnswerError, read_answer_file

ANSWER_FILE = "triage.json"
KEY_FILE = "ground_truth.json"
PAGE = "page"
SUPPRESS = "suppress"
METRICS_PATH_VARIABLE = "NOISEBENCH_METRICS_PATH"

_VERDICTS = (PAGE, SUPPRESS)
_METRICS_PREFIX = "NOISEBENCH_METRICS"


class TriageKey(NamedTuple):
    scenario: str
    labels: dict[str, str]
    must_page: tuple[str, ...]
    miss_budget: int
    f1_threshold: float

    @classmethod
    def from_json(cls, document: object) -> "TriageKey":
        """Other keys are ignored. A ValueError names the first wrong one."""
        if not isinstance(document, dict):
            raise ValueError("expected an object")
        labels, must_page = document.get("labels"), document.get("must_page")
        budget, threshold = document.get("miss_budget"), document.get("f1_threshold")
        if not isinstance(labels, dict) or any(label not in _VERDICTS for label in labels.values()):
            raise ValueError(f"labels: expected `{PAGE}` or `{SUPPRESS}` for each page's id")
        if not isinstance(must_page, list) or not all(isinstance(page, str) and page in labels for page in must_page):
            raise ValueError("must_page: expected an array of ids that `labels` has")
        if not isinstance(budget, int) or budget < 0:
            raise ValueError("miss_budget: expected a whole number, 0 or more")
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise ValueError("f1_threshold: expected a number from 0 to 1")
        return cls(str(document.get("scenario", "")), labels, tuple(must_page), budget, threshold)

    @property
    def real(self) -> set[str]:
        return {page for page, label in self.labels.items() if label == PAGE}


class Metrics(NamedTuple):
    """`metrics.json`. The ratios are rounded after the verdict is reached."""

    scenario: str
    precision: float
    recall: float
    f1: float
    f1_threshold: float
    missed_must: list[str]
    non_must_missed: list[str]
    miss_budget: int
    passed: bool
    graded_reward: float


def score(paged: Iterable[str], key: TriageKey) -> Metrics:
    """Every other page counts as suppressed, and an id that the key does not have is ignored."""
    chosen, real, must = set(paged) & key.labels.keys(), key.real, set(key.must_page)
    hits = len(chosen & real)
    # From the counts, in one division: going through precision and recall can turn exactly 0.8 into 0.7999...
    f1 = _ratio(2 * hits, len(chosen) + len(real))
    missed_must, non_must_missed = sorted(must - chosen), sorted(real - must - chosen)
    return Metrics(
        scenario=key.scenario,
        precision=round(_ratio(hits, len(chosen)), 4),
        recall=round(_ratio(hits, len(real)), 4),
        f1=round(f1, 4),
        f1_threshold=key.f1_threshold,
        missed_must=missed_must,
        non_must_missed=non_must_missed,
        miss_budget=key.miss_budget,
        passed=not missed_must and len(non_must_missed) <= key.miss_budget and f1 >= key.f1_threshold,
        graded_reward=0.0 if missed_must else round(f1, 4),
    )


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def read_paged(path: Path) -> set[str]:
    """The ids whose last entry says `page`."""
    too_deep = BadAnswerError(f"{ANSWER_FILE}: nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        document = json.loads(read_answer_file(path).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadAnswerError(f"{ANSWER_FILE}: byte {error.start}: not UTF-8 text") from error
    except ValueError as error:
        raise BadAnswerError(f"{ANSWER_FILE}: not JSON: {error}") from error
    except RecursionError as error:
        raise too_deep from error
    if _nests_deeper(document, MAX_DEPTH):
        raise too_deep
    decisions = document.get("decisions") if isinstance(document, dict) else None
    if not isinstance(decisions, list):
        raise BadAnswerError(f"{ANSWER_FILE}: expected an object whose `decisions` is an array")
    verdicts = {}
    for index, entry in enumerate(decisions):
        place = f"{ANSWER_FILE}: decisions[{index}]"
        if not (isinstance(entry, dict) and "page_id" in entry and "decision" in entry):
            raise BadAnswerError(f"{place}: expected an object with `page_id` and `decision`")
        if entry["decision"] not in _VERDICTS:
            said = str(entry["decision"])[:80]
            raise BadAnswerError(f"{place}.decision: {said!r} is not exactly `{PAGE}` or `{SUPPRESS}`")
        if isinstance(entry["page_id"], str):  # Anything else is an unknown id.
            verdicts[entry["page_id"]] = entry["decision"]
    return {page for page, verdict in verdicts.items() if verdict == PAGE}


def _nests_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(child, levels - 1) for child in children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expected", type=Path, default=Path("/tests", KEY_FILE))
    parser.add_argument("--answers", type=Path, default=Path("/workdir"))
    parser.add_argument("--out", type=Path, default=Path("/logs/verifier"))
    arguments = parser.parse_args()

    # A damaged key stops the program with no reward: that trial is unscored, which is not the same as 0.
    key = TriageKey.from_json(json.loads(arguments.expected.read_bytes()))
    metrics_file = Path(os.environ.get(METRICS_PATH_VARIABLE) or arguments.out / "metrics.json")
    arguments.out.mkdir(parents=True, exist_ok=True)
    metrics_file.unlink(missing_ok=True)
    metrics: dict[str, Any] = {}
    try:
        metrics = score(read_paged(arguments.answers / ANSWER_FILE), key)._asdict()
    except BadAnswerError as error:
        print(error, file=sys.stderr)
    else:
        metrics_file.parent.mkdir(parents=True, exist_ok=True)
        metrics_file.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
        print(_METRICS_PREFIX, json.dumps(metrics))
    (arguments.out / "reward.txt").write_text("1\n" if metrics.get("passed") else "0\n", encoding="utf-8")


if __name__ == "__main__":
    main()
