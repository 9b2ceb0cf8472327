"""A stage's code version: a digest of the modules that it calls, all that they import, and their data files.

Nobody has to remember to raise a number, and an edit to one stage leaves the others' results in use.
"""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from orca_pipeline.identity import digest, file_digest

PACKAGE = Path(__file__).parents[1]


def code_version(modules: Iterable[str], wiring: str, package: Path = PACKAGE) -> str:
    """`modules` are dotted names within the package; a subpackage stands for all of its modules.

    `wiring` is the module that calls them. Its own text counts, but not its imports, which serve other stages too.
    """
    waiting: list[Path] = []
    for module in modules:
        path = package.joinpath(*module.split("."))
        waiting += path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    sources: set[Path] = set()
    while waiting:
        if (source := waiting.pop()) not in sources:
            sources.add(source)
            waiting += _imported_by(source, package)
    files = sources.union(*(_data_files(source.parent) for source in sources))
    files.add(package.joinpath(*wiring.split(".")).with_suffix(".py"))
    return digest({file.relative_to(package).as_posix(): _file_digest(file) for file in files})[:16]


_file_digest = cache(file_digest)


@cache
def _imported_by(source: Path, package: Path) -> tuple[Path, ...]:
    targets: list[Path] = []
    for statement in _statements(ast.parse(source.read_bytes())):
        if isinstance(statement, ast.Import):
            targets += (package.parent.joinpath(*alias.name.split(".")) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            base = source.parents[statement.level - 1] if statement.level else package.parent
            module = base.joinpath(*(statement.module or "").split("."))
            targets += (module, *(module / alias.name for alias in statement.names))
    ours = (target for target in targets if target.is_relative_to(package))
    return tuple(file for path in ours for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    # Not ast.walk: expressions hold no import, and they are most of a file.
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


@cache
def _data_files(folder: Path) -> frozenset[Path]:
    """The files in and below a folder of modules that are not modules themselves, subpackages aside."""
    files: set[Path] = set()
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__pycache__")) or entry.name.endswith("~"):
            continue
        if entry.is_file():
            if entry.suffix != ".py" or not (folder / "__init__.py").exists():
                files.add(entry)
        elif not (entry / "__init__.py").exists():
            files |= _data_files(entry)
    return frozenset(files)
