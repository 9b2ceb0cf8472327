import threading
from dataclasses import replace

import pytest

from orca_pipeline.errors import RunError
from orca_pipeline.stages.cache import MissingResultError, Stage, Step

STAGE = Stage("squares", "orca_pipeline.stages.cache", ("periods",))


def step(shelf, calls, text="4", **inputs):
    def work(out):
        calls.append(text)
        (out / "value").write_text(text)

    return Step(STAGE, "two", shelf, inputs, work)


def test_a_finished_result_is_reused(tmp_path):
    calls = []
    first, second = step(tmp_path, calls).run(), step(tmp_path, calls).run()
    assert calls == ["4"]
    assert first.seconds is not None and second.seconds is None
    assert (second.folder / "value").read_text() == "4"


def test_other_inputs_are_computed_and_equal_content_has_one_digest(tmp_path):
    calls = []
    plus, minus = step(tmp_path, calls, root="2").run(), step(tmp_path, calls, root="-2").run()
    assert len(calls) == 2
    assert plus.folder != minus.folder and plus.digest == minus.digest


def test_recomputing_replaces_the_result(tmp_path):
    old = step(tmp_path, []).run()
    new = step(tmp_path, [], "5").run(recompute=True)
    assert new.digest != old.digest
    assert (step(tmp_path, []).require().folder / "value").read_text() == "5"


def test_recomputing_mends_a_damaged_output(tmp_path):
    (step(tmp_path, []).run().folder / "value").write_text("junk")
    assert (step(tmp_path, []).run(recompute=True).folder / "value").read_text() == "4"


def test_a_damaged_receipt_is_computed_again(tmp_path):
    calls = []
    (step(tmp_path, calls).run().entry / "receipt.json").write_text("{")
    step(tmp_path, calls).run()
    assert len(calls) == 2


def test_failed_work_leaves_no_result_and_keeps_the_old_one(tmp_path):
    def fail(out):
        (out / "value").write_text("half")
        raise OSError("no space")

    failing = replace(step(tmp_path, []), work=fail)
    with pytest.raises(RunError, match="squares could not read or write a file: no space"):
        failing.run()
    with pytest.raises(MissingResultError, match="partition two of squares"):
        failing.require()
    step(tmp_path, []).run()
    with pytest.raises(RunError):
        failing.run(recompute=True)
    assert (failing.require().folder / "value").read_text() == "4"


def test_what_a_killed_process_left_is_cleared(tmp_path):
    fresh = step(tmp_path, [])
    left = tmp_path / f".{fresh.key}.unfinished/new/output"
    left.mkdir(parents=True)
    (left / "stray").touch()
    assert [file.name for file in fresh.run().folder.iterdir()] == ["value"]


def test_many_at_once_compute_it_once(tmp_path):
    calls, results = [], []
    threads = [threading.Thread(target=lambda: results.append(step(tmp_path, calls).run())) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(calls) == 1 and len(results) == 6


def test_the_secret_changes_the_key_and_is_not_stored(tmp_path):
    plain = step(tmp_path, [])
    salted = replace(plain, secret="pepper")
    assert salted.key != plain.key
    assert "pepper" not in (salted.run().entry / "receipt.json").read_text() + repr(salted)
