import io
import json
import tarfile

import pytest
import zstandard

from orca_pipeline.errors import InputError
from orca_pipeline.identity import folder_digest
from orca_pipeline.recording.files import record_files
from orca_pipeline.recording.tarball import write_tarball
from orca_pipeline_tests.bringing import bring, series, write_folder


@pytest.fixture
def recording(tmp_path):
    return bring(tmp_path, {"up.json": series("up", (0, 1), (3600, 2))}, time_zone="Asia/Tokyo")


@pytest.fixture
def snapshot(recording, tmp_path):
    write_tarball(recording, tmp_path / "alone" / "s.tar.zst")
    return tmp_path / "alone" / "s.tar.zst"


def members_of(snapshot):
    with tarfile.open(fileobj=zstandard.open(snapshot), mode="r|") as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_a_snapshot_comes_back_identical(recording, snapshot, tmp_path):
    unpacked = write_folder(tmp_path / "unpacked", members_of(snapshot))
    for number, source in enumerate((snapshot, snapshot.parent, unpacked)):
        assert folder_digest(record_files(source, tmp_path / str(number)).folder) == folder_digest(recording.folder)


def test_a_snapshot_is_reproducible_and_leaves_the_truth_out(recording, snapshot, tmp_path):
    write_folder(recording.folder, {"truth/touched.parquet": "secret"})
    (recording.folder / "events.json").chmod(0o600)
    write_tarball(recording, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == snapshot.read_bytes()


def listing(members, name, size_bytes):
    manifest = json.loads(members["manifest.json"])
    manifest["files"][name] = {"size_bytes": size_bytes, "sha256": ""}
    return members | {"manifest.json": json.dumps(manifest).encode()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members | {"events.json": members["events.json"].upper()}, "checksum"),
        (lambda members: members | {"../outside": b"x"}, "not in the manifest"),
        (lambda members: listing(members, "../outside", 1) | {"../outside": b"x"}, "not a path within"),
        (lambda members: members | {"events.json": None}, "a link"),
        (lambda members: listing(members, "telemetry/logs/2026-01-01T00.parquet", 2**50), "more than the limit"),
        (lambda members: listing(members, "telemetry/logs/2026-01-01T00.parquet", 1), "but missing"),
        (lambda members: {"a.txt": b"x"}, "not a snapshot"),
    ],
)
def test_a_bad_snapshot_is_refused_and_leaves_nothing(snapshot, tmp_path, change, message):
    members = change(members_of(snapshot))
    with tarfile.open(snapshot, "w:gz") as tar:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content or b"")
            if content is None:
                header.type, header.linkname = tarfile.SYMTYPE, "system.json"
            tar.addfile(header, io.BytesIO(content))
    with pytest.raises(InputError, match=message):
        record_files(snapshot, tmp_path / "back")
    assert not list(tmp_path.glob("back/*")) + list(tmp_path.rglob("outside"))


def test_a_snapshot_that_was_cut_short_is_refused(snapshot, tmp_path):
    snapshot.write_bytes(snapshot.read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged"):
        record_files(snapshot, tmp_path / "back")
