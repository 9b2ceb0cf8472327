"""A system's source folder, and the few excerpts of it that bear on an incident.

Excerpts are sent to a model's endpoint, so links, hidden files and anything that looks like a secret are never read.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orca_pipeline.curation.evidence import Evidence
from orca_pipeline.curation.rubric import leading_items
from orca_pipeline.errors import InputError
from orca_pipeline.identity import digest

MAX_FILES = 100_000
MAX_FOLDER_BYTES = 256 * 2**20
MAX_FILE_BYTES = 512 * 2**10
MAX_EXCERPTS = 8
MAX_EXCERPT_CHARACTERS = 3_000

_PASSAGES_PER_FILE = 3
_LINES_AROUND = 12
_LONGEST_LINE = 200
_SHORTEST_CLUE = 8
_FLAG_WEIGHT = 10
_NOT_THE_SYSTEMS_OWN = frozenset({"node_modules", "vendor", "venv", "__pycache__", "dist", "target", "secrets"})
_SECRET_NAME = re.compile(
    r"\.env($|\.)|\.(pem|key|p8|p12|pfx|ppk|jks|keystore|crt|tfvars|tfstate)($|\.)|^id_(rsa|dsa|ecdsa|ed25519)"
    r"|secret|credential|passw(or)?d|kubeconfig|(^|[._-])(api)?keys?\.(json|txt|ya?ml|toml)$",
    re.IGNORECASE,
)
_PRIVATE_KEY = b"PRIVATE KEY-----"
_ASIDE = re.compile(r"(^|[/._-])(tests?|spec|docs?|changelog)([/._-]|$)|\.md$", re.IGNORECASE)
# Values in a message vary, and only the text between them stands in the source.
_VARYING = re.compile(r"<[^<>]*>|\S*\d\S*|[:=\"'/\n]|\.(?=\S)")


class Excerpt(NamedTuple):
    path: str
    text: str


@dataclass(frozen=True)
class SourceCode:
    files: Mapping[str, str]
    """Text by path within the folder."""

    @classmethod
    def read(cls, folder: Path) -> "SourceCode":
        if not folder.is_dir():
            raise InputError("not a folder", file=folder, place="source_code")
        files, total_bytes = {}, 0
        for count, file in enumerate(_readable_files(folder), start=1):
            content = file.read_bytes()
            if b"\0" not in content and _PRIVATE_KEY not in content:
                files[file.relative_to(folder).as_posix()] = content.decode(errors="replace")
                total_bytes += len(content)
            if count > MAX_FILES or total_bytes > MAX_FOLDER_BYTES:
                limit = f"{MAX_FILES:,} files or {MAX_FOLDER_BYTES // 2**20} MiB of text"
                raise InputError(f"holds more than the limit of {limit}", file=folder, place="source_code")
        if not files:
            raise InputError("holds no source file", file=folder, place="source_code")
        return cls(files)

    @cached_property
    def digest(self) -> str:
        return digest({path: digest(text) for path, text in self.files.items()})

    def excerpts(self, evidence: Evidence) -> list[Excerpt]:
        """The passages that name the flag or hold the evidence's texts. A clue that many files hold counts less."""
        hits: dict[str, dict[str, float]] = {}
        for clue, weight in _clues(evidence).items():
            holders = [path for path, text in self.files.items() if clue in text]
            for path in holders:
                hits.setdefault(path, {})[clue] = weight / len(holders)

        def relevance(path: str) -> float:
            is_at_fault = any(service.lower() in path.lower() for service in evidence.incident.services)
            return sum(hits[path].values()) * (3 if is_at_fault else 1) * (0.1 if _ASIDE.search(path) else 1)

        best = sorted(hits, key=lambda path: (-relevance(path), path))[:MAX_EXCERPTS]
        return [Excerpt(path, _passages(self.files[path], hits[path])) for path in best]


def _readable_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):  # It follows no link to a folder.
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THE_SYSTEMS_OWN)
        for name in sorted(names):
            file = Path(parent, name)
            if name.startswith(".") or _SECRET_NAME.search(name) or file.is_symlink():
                continue
            if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
                yield file


def _clues(evidence: Evidence) -> dict[str, float]:
    texts = (text for item in leading_items(evidence.items) for text in (item.message, item.pattern))
    pieces = (piece.strip() for text in texts for piece in _VARYING.split(text))
    clues = {piece: 1.0 for piece in pieces if len(piece) >= _SHORTEST_CLUE}
    return clues | {evidence.incident.fault: _FLAG_WEIGHT}


def _passages(text: str, weights: Mapping[str, float]) -> str:
    """The lines around the weightiest clues. Those clues' own surroundings come first where room runs out."""
    lines = text.splitlines()
    by_weight = sorted(weights, key=lambda clue: -weights[clue])
    found = (number for clue in by_weight for number, line in enumerate(lines) if clue in line)
    centres = list(dict.fromkeys(found))[:_PASSAGES_PER_FILE]
    kept: dict[int, str] = {}
    room = MAX_EXCERPT_CHARACTERS - _PASSAGES_PER_FILE * len("\n...")
    for offset in sorted(range(-_LINES_AROUND, _LINES_AROUND + 1), key=abs):
        for number in (centre + offset for centre in centres):
            if 0 <= number < len(lines) and number not in kept and room > _LONGEST_LINE:
                kept[number] = lines[number][:_LONGEST_LINE]
                room -= len(kept[number]) + 1
    return "\n".join(
        kept[number] if number - 1 in kept or number == 0 else f"...\n{kept[number]}" for number in sorted(kept)
    )
