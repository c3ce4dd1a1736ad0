"""Source code is hashed by what it does, so that rewording it repeats no work."""

import ast
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from anialign.io.files import digest


def code_digest(files: Iterable[Path]) -> str:
    return digest(sorted(map(source_digest, files)))


def source_digest(file: Path) -> str:
    """Return a hash that comments, layout, docstrings and the wording of errors do not change."""
    return _parsed(file.read_bytes())[0]


def imported_files(modules: Iterable[str], root: Path, within: Path, without: Collection[str] = ()) -> list[Path]:
    """Return the modules' files and all that they import, however indirectly, as far as that lies `within` a folder.

    `root` is the folder on the import path. The modules `without` are not followed.
    """
    found: dict[str, Path] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        stem = root.joinpath(*name.split("."))
        file = next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
        if file and file.is_relative_to(within) and name not in found and name not in without:
            found[name] = file
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            imports = _parsed(file.read_bytes())[1]
            waiting += [resolve_name(other, package) for other in imports if package or not other.startswith(".")]
    return sorted(found.values())


@cache
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """Return a module's hash, and the names that it imports."""
    imports: list[str] = []

    # Unlike `ast.dump` and `ast.unparse`, this gives the same in every version of Python.
    def plain(node: Any) -> Any:
        if isinstance(node, list):
            return [plain(item) for item in node if not _is_prose(item)]
        if not isinstance(node, ast.AST):
            return repr(node)
        imports.extend(_imported_names(node))
        if isinstance(node, ast.Raise):
            return ["Raise", plain(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)]
        fields = {name: plain(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]

    return digest(plain(ast.parse(source))), imports


def _is_prose(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        yield module
        yield from (f"{module}.{alias.name}" if node.module else module + alias.name for alias in node.names)
