"""The verifier's program: grades a folder of answer files, and writes the reward and its details."""

import argparse
import contextlib
import json
from pathlib import Path

from .findings import FINDINGS, REPORT, BadAnswerError, read_answer_file, read_claims
from .scoring import Key, refuse, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expected", type=Path, default=Path("/tests/expected.json"))
    parser.add_argument("--answers", type=Path, default=Path("/app"))
    parser.add_argument("--out", type=Path, default=Path("/logs/verifier"))
    arguments = parser.parse_args()

    # A damaged key stops the program with no reward: that trial is unscored, which is not the same as 0.
    expected = json.loads(arguments.expected.read_bytes())
    key = Key.from_json(expected)
    try:
        grade = score(read_claims(arguments.answers / FINDINGS), key)
    except BadAnswerError as error:
        grade = refuse(str(error))

    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in (FINDINGS, REPORT):
        with contextlib.suppress(BadAnswerError):
            (arguments.out / name).write_bytes(read_answer_file(arguments.answers / name))
    details = {"format_version": expected["format_version"], "mode": "offline"} | grade.details
    for name, document in (("reward-details.json", details), ("reward.json", grade.rewards)):
        (arguments.out / name).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
