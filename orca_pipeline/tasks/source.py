"""The system's source as an agent may see it: it may name flags, but not say which were on."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orca_pipeline.recording.events import Incident
from orca_pipeline.recording.secrets import telling_ids

_STATE_KEYS = ("defaultVariant", "targeting", "state")
_STATE_IN_TEXT = re.compile(r"""(defaultVariant\\?["']?\s*[:=]\s*)(\\?["']?)[\w%.-]+""")
SETTINGS_SUFFIXES = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml", ".md", ".txt", ".orig", ".bak")


def without_flag_state(files: Mapping[str, str], incidents: Iterable[Incident]) -> dict[str, str]:
    """Flag files lose their settings. A file that names an incident, such as a schedule, is left out."""
    telling = telling_ids(incidents)
    return {
        path: _hide_state(text) if "defaultVariant" in text and path.lower().endswith(SETTINGS_SUFFIXES) else text
        for path, text in files.items()
        if not any(name in text or name in path for name in telling)
    }


def _hide_state(text: str) -> str:
    def strip(entry: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entry.items() if "variants" not in entry or key not in _STATE_KEYS}

    # In YAML or prose, only the line that sets the variant can be told.
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text, object_hook=strip), indent=2, ensure_ascii=False) + "\n"
    return _STATE_IN_TEXT.sub(r"\1\2hidden", text)


def write_source(files: Mapping[str, str], folder: Path) -> None:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode(errors="replace"))
