"""The trials of one Harbor job, or of a tree of jobs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from orca_pipeline.documents import read_document, validate
from orca_pipeline.errors import InputError


# Harbor's files, as far as they are read here. Their other keys are ignored.
class _Failure(BaseModel):
    exception_type: str


class _VerifierResult(BaseModel):
    rewards: dict[str, float] | None = None


class _Result(BaseModel):
    task_name: str
    verifier_result: _VerifierResult | None = None
    exception_info: _Failure | None = None


class _LockedTask(BaseModel):
    digest: str


class _Lock(BaseModel):
    task: _LockedTask


@dataclass(frozen=True)
class Trial:
    folder: Path
    task_name: str
    """The task's package, as `org/name`."""
    task_digest: str | None
    """None where Harbor wrote no `lock.json`."""
    verified: bool
    exception_type: str | None

    @property
    def answers(self) -> Path:
        """Where the verifier kept the agent's files."""
        return self.folder / "verifier"

    @classmethod
    def read(cls, folder: Path) -> Self:
        file, lock = folder / "result.json", folder / "lock.json"
        result = validate(_Result, read_document(file), file)
        return cls(
            folder,
            result.task_name,
            validate(_Lock, read_document(lock), lock).task.digest if lock.exists() else None,
            result.verifier_result is not None,
            result.exception_info.exception_type if result.exception_info else None,
        )


def trial_name(folder: Path) -> str:
    """`job/trial`, which is the same from whichever folder above it the trial was found."""
    return f"{folder.parent.name}/{folder.name}"


def find_trials(jobs: Path) -> list[Path]:
    """The trials' folders, in order, damaged and unfinished ones included. Links to folders are followed."""
    if not jobs.is_dir():
        raise InputError("not a folder; give a Harbor job, or a folder of jobs", file=jobs)
    found, seen = [], set()
    for parent, folders, files in os.walk(jobs, onerror=_unreadable, followlinks=True):
        folder = Path(parent).resolve()
        if folder in seen:
            folders.clear()
        elif "trial.log" in files or ("verifier" in folders and {"config.json", "result.json"} & set(files)):
            found.append(folder)
            folders.clear()  # An agent chose what lies below.
        seen.add(folder)
    if not found:
        raise InputError("holds no Harbor trial; give the folder that `harbor run -o` wrote, or a job in it", file=jobs)
    return sorted(found)


def _unreadable(error: OSError) -> None:
    raise InputError(error.strerror or str(error), file=error.filename)
