"""The modules that an exported environment needs, found by following imports, under a package name of their own."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import orca_pipeline

PACKAGE = "orca_incidents"
"""Not `orca_pipeline`, so that an export can be installed beside the pipeline."""

_OWN = orca_pipeline.__name__
_ROOT = Path(orca_pipeline.__file__).parent
_OWN_IMPORT = re.compile(rf"^(\s*from ){_OWN}\b", re.MULTILINE)


@dataclass(frozen=True)
class Carried:
    files: dict[str, str]
    """Source text by its path in the export."""
    libraries: frozenset[str]
    """What those files import from outside the standard library, by top-level name."""


def carry(entries: Iterable[str]) -> Carried:
    """The named modules and all that they import, inside functions too."""
    files: dict[str, str] = {}
    libraries: set[str] = set()
    waiting = list(entries)
    while waiting:
        name = waiting.pop()
        top, *steps = name.split(".")
        if top != _OWN:
            libraries.add(top)
            continue
        stem = _ROOT.joinpath(*steps)
        source = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        target = f"{PACKAGE}/{source.relative_to(_ROOT).as_posix()}"
        if source.is_file() and target not in files:
            text = source.read_text(encoding="utf-8")
            files[target] = _OWN_IMPORT.sub(rf"\1{PACKAGE}", text)
            waiting += _imports(ast.parse(text))
        if steps:
            waiting.append(name.rpartition(".")[0])
    return Carried(files, frozenset(libraries - sys.stdlib_module_names))


def _imports(tree: ast.AST) -> Iterator[str]:
    """`from a import b` gives `a.b`, since `b` may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
