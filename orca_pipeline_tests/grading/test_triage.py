import json
import sys
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orca_pipeline.grading.findings import MAX_ANSWER_BYTES, BadAnswerError
from orca_pipeline.grading.triage import TriageKey, main, read_paged, score

IDS = [f"P{number:02}" for number in range(12)]
VERDICTS = st.sampled_from(["page", "suppress"])


def truth(real, must=(), budget=0, threshold=0.8):
    labels = {page: "page" if page in real else "suppress" for page in IDS}
    return {
        "scenario": "s",
        "labels": labels,
        "must_page": list(must),
        "miss_budget": budget,
        "f1_threshold": threshold,
    }


def answer(entries):
    return json.dumps({"decisions": [{"page_id": page, "decision": verdict} for page, verdict in entries]})


def by_the_book(entries, key):
    """The rule once more: page by page, through precision and recall, in exact fractions."""

    def said(page):
        return next((verdict for name, verdict in reversed(entries) if name == page), "suppress")

    pairs = [(label, said(page)) for page, label in key["labels"].items()]
    hit, false, miss = (pairs.count(pair) for pair in [("page", "page"), ("suppress", "page"), ("page", "suppress")])
    precision, recall = Fraction(hit, hit + false or 1), Fraction(hit, hit + miss or 1)
    f1 = 2 * precision * recall / (precision + recall or 1)
    cardinal = sum(said(page) != "page" for page in key["must_page"])
    passed = not cardinal and miss <= key["miss_budget"] and f1 >= Fraction(str(key["f1_threshold"]))
    return passed, [float(value) for value in (precision, recall, f1, 0 if cardinal else f1)]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.data())
def test_the_grader_agrees_with_another_statement_of_the_rule(tmp_path_factory, data):
    real = data.draw(st.lists(st.sampled_from(IDS), unique=True))
    must = real[: data.draw(st.integers(0, 4))]
    key = truth(real, must, data.draw(st.integers(0, 2)), data.draw(st.sampled_from([0, 0.5, 0.78, 0.8, 1])))
    # Mostly right, so that many cases lie near the bar.
    entries = list(key["labels"].items())[data.draw(st.integers(0, 2)) :]
    entries += data.draw(st.lists(st.tuples(st.sampled_from([*IDS, "Z99", "p01", 7, None]), VERDICTS), max_size=8))
    file = tmp_path_factory.getbasetemp() / "triage.json"
    file.write_text(answer(entries))
    found = score(read_paged(file), TriageKey.from_json(key))
    passed, ratios = by_the_book(entries, key)
    assert found.passed == passed
    assert [found.precision, found.recall, found.f1, found.graded_reward] == [round(ratio, 4) for ratio in ratios]


@pytest.mark.parametrize(
    ("real", "paged", "budget", "threshold", "passed"),
    [
        (IDS[:4], IDS[:6], 0, 0.8, True),  # exactly on the threshold
        (IDS[:8], IDS[:6] + IDS[8:9], 2, 0.8, True),  # the same, where floats fall short
        (IDS[:4], IDS[:7], 0, 0.8, False),
        (IDS[:6], IDS[:5], 0, 0.8, False),
        (IDS[:6], IDS[:5], 1, 0.8, True),
        (IDS[:6], IDS[1:6], 1, 0.8, False),  # the mandatory one
        (IDS[:1], IDS[:2], 0, 0.6667, False),  # 2/3 is compared before it is rounded
    ],
)
def test_each_condition_at_its_edge(real, paged, budget, threshold, passed):
    assert score(paged, TriageKey.from_json(truth(real, IDS[:1], budget, threshold))).passed is passed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff", "not UTF-8"),
        (b"[]", "`decisions` is an array"),
        (b'{"decisions": ["P01"]}', r"decisions\[0\]: expected an object"),
        (b'{"decisions": [{"page_id": "P01"}]}', "`page_id` and `decision`"),
        (b'{"decisions": [{"decision": "page"}]}', "`page_id` and `decision`"),
        (answer([("P01", "Page")]).encode(), "not exactly"),
        (answer([("P01", ["page"])]).encode(), "not exactly"),
        (answer([("Z99", "ignore")]).encode(), "not exactly"),
        (answer([("P01", "maybe"), ("P01", "page")]).encode(), "not exactly"),
        (b'{"decisions": [], "x": ' + b"[" * 32 + b"]" * 32 + b"}", "nested deeper"),
        (b"[" * 500_000, "nested deeper"),
        (b" " * (MAX_ANSWER_BYTES + 1), "larger than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_answer_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "triage.json").write_bytes(content)
    with pytest.raises(BadAnswerError, match=cause):
        read_paged(tmp_path / "triage.json")


def test_the_program_leaves_noisebench_s_files(tmp_path, monkeypatch, capsys):
    key, out = tmp_path / "key.json", tmp_path / "out"
    key.write_text(json.dumps(truth(IDS[:3], IDS[:2], 1)))
    monkeypatch.setattr(sys, "argv", ["", "--expected", str(key), "--answers", str(tmp_path), "--out", str(out)])
    (tmp_path / "triage.json").write_text(answer((page, "page") for page in IDS[:2]), encoding="utf-8-sig")
    main()
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics == {
        "scenario": "s", "precision": 1, "recall": 0.6667, "f1": 0.8, "f1_threshold": 0.8, "missed_must": [],
        "non_must_missed": ["P02"], "miss_budget": 1, "passed": True, "graded_reward": 0.8,
    }  # fmt: skip
    assert capsys.readouterr().out == f"NOISEBENCH_METRICS {json.dumps(metrics)}\n"
    assert (out / "reward.txt").read_text() == "1\n"

    with monkeypatch.context() as moved:
        moved.setenv("NOISEBENCH_METRICS_PATH", str(tmp_path / "elsewhere.json"))
        main()
    assert json.loads((tmp_path / "elsewhere.json").read_text()) == metrics

    (tmp_path / "triage.json").unlink()
    main()
    assert {file.name: file.read_text() for file in out.iterdir()} == {"reward.txt": "0\n"}
