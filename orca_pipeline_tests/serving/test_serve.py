import shutil
import socket
import sys

import pytest


@pytest.mark.parametrize(("options", "split"), [((), "public"), (("--split", "private"), "private")])
def test_it_serves_one_split_on_loopback(program, revision, monkeypatch, options, split):
    from fastapi.testclient import TestClient

    seen = []

    def run(server, listeners):
        reply = TestClient(server.config.app).post("/reset").json()
        seen.extend([listeners[0].getsockname(), reply["metadata"]["episode_id"]])
        raise KeyboardInterrupt

    monkeypatch.setattr("uvicorn.Server.run", run)
    printed = program.json("serve", revision.path, "--port", 0, *options)
    (host, port), episode_id = seen
    assert (host, printed["url"], printed["split"]) == ("127.0.0.1", f"http://127.0.0.1:{port}", split)
    assert episode_id.startswith(split)


def test_a_busy_port_is_named(program, revision):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = program.run("serve", revision.path, "--port", taken.getsockname()[1])
    assert (outcome.code, "another --port" in outcome.err) == (2, True)


def test_a_missing_extra_is_named(program, revision, monkeypatch):
    monkeypatch.setitem(sys.modules, "openenv", None)
    outcome = program.run("serve", revision.path, "--port", 0)
    assert (outcome.code, "pip install -e '.[openenv]'" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: shutil.rmtree(path / "episodes"), "build it again"),
        (lambda path: (path / "episodes/public.jsonl").write_text(""), "has no episode"),
        (lambda path: (path / "episodes/public.jsonl").write_text("{"), "line 1"),
        (lambda path: shutil.rmtree(path / "telemetry"), "telemetry is missing"),
    ],
)
def test_a_revision_that_cannot_be_played_is_refused(program, revision, damage, cause):
    damage(shutil.copytree(revision.path, program.folder / "copy"))
    outcome = program.run("serve", "copy", "--port", 0)
    assert (outcome.code, cause in outcome.err) == (2, True)
