"""A hash of the code behind a class: its files and the modules that they import, however deep.

It is taken of the syntax, so comments, docstrings and formatting do not count. Nor do the other
registered classes in the class's file, unless the rest of the file names them. Every Python gives the same hash.
"""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_LIBRARIES = {"mdm", *sys.stdlib_module_names}


def _spelled(node: Any) -> str:
    """Like `ast.dump`, without the empty fields and the empty pieces of f-strings, which some Pythons add."""
    if isinstance(node, ast.JoinedStr):
        node = [each for each in node.values if getattr(each, "value", None) != ""]
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    if isinstance(node, ast.AST):
        fields = (f"{name}={_spelled(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)


@cache  # so it stays that of the code that runs, whatever happens to the files later
def code_digest(cls: type, *, with_built_in: bool, spell: Callable[[ast.AST], str] = _spelled) -> str | None:
    """None if a class has no file, as in a notebook, or if there is no code to hash.

    mdm's own classes count only `with_built_in`, so that an upgrade does not make a trained run stale.
    """
    classes = [base for base in cls.__mro__ if (base is cls or not _is_library(base)) and not _is_built_in(base)]
    classes += [base for base in cls.__mro__ if with_built_in and _is_built_in(base)]
    files = {file: base.__module__ for base in classes if (file := file_of(base))}
    if not classes or not all(map(file_of, classes)):
        return None
    own_packages = {module.partition(".")[0] for module in files.values()}
    sources, waiting = {}, list(files)
    while waiting:
        if (file := waiting.pop()) not in sources:
            tree = ast.parse(file.read_bytes())
            if file in files:
                _drop_other_parts(tree, cls)
            waiting += _imported_files(tree, file, own_packages - {"mdm"})
            sources[file] = spell(_without_docstrings(tree))
    return hashlib.sha256("\0".join([cls.__qualname__, *sorted(sources.values())]).encode()).hexdigest()[:16]


def file_of(cls: type) -> Path | None:
    name = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(name).resolve() if name and name.endswith(".py") and Path(name).is_file() else None


def _is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "mdm"


def _is_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in {"torch", *sys.stdlib_module_names} - {"__main__"}


def _drop_other_parts(tree: ast.Module, cls: type) -> None:
    def is_other_part(node: ast.stmt) -> bool:
        if not isinstance(node, ast.ClassDef) or node.name in {base.__name__ for base in cls.__mro__}:
            return False
        return any(ast.unparse(each).startswith(("register(", "mdm.register(")) for each in node.decorator_list)

    kept = [node for node in tree.body if not is_other_part(node)]
    for node in kept:  # it grows as further parts turn out to be used
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        kept += [other for other in tree.body if other not in kept and getattr(other, "name", None) in names]
    tree.body = kept


def _imported_files(tree: ast.Module, file: Path, own_packages: set[str]) -> Iterator[Path]:
    """Found without importing anything. The standard library and installed packages of others are left out."""
    for level, module in _imports(tree):
        names = module.split(".")
        folders = [file.parents[level - 1]] if level else _folders_holding(names[0])
        for folder in folders:
            is_installed = folder.name in ("site-packages", "dist-packages") and names[0] not in own_packages
            for depth in range(0 if level else 1, len(names) + 1):
                path = folder.joinpath(*names[:depth])
                candidates = [path / "__init__.py", *([path.with_name(f"{path.name}.py")] if depth else [])]
                yield from (each.resolve() for each in candidates if each.is_file() and not is_installed)


def _imports(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """The leading dots and the name of everything imported, in functions too."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield from ((level, f"{module}.{alias.name}" if module else alias.name) for alias in names)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield 0, name


def _folders_holding(package: str) -> list[Path]:
    with suppress(ImportError, ValueError):
        if package not in _LIBRARIES and (spec := find_spec(package)):
            return [Path(place).parent for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    return []


def _without_docstrings(tree: ast.Module) -> ast.Module:
    if "__doc__" not in ast.dump(tree):  # or else the code may depend on one
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
                del node.body[0]
    return tree
