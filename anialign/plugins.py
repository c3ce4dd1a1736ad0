"""Finds a reward, a generator family or an algorithm, by its short name or as `package.module:name`."""

import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from anialign.errors import PluginError, RunError, UserError, shortage
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest, imported_files

ROOT = Path(__file__).parents[1]


def full_reference(name: str, built_in: Mapping[str, str], place: str) -> str:
    """Return `package.module:name` for a setting's value. `place` names the setting."""
    if name not in built_in and ":" not in name:
        raise UserError(f"{place} is {name!r}. Name one of {', '.join(built_in)}, or yours as package.module:name.")
    return built_in.get(name, name)


def load(reference: str, place: str) -> Any:
    """Import what the reference names. A module in the working directory is found too, after installed ones."""
    search_in(Path.cwd())
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and reference.startswith(error.name or " ")
        hint = ". Install its package, or run in the folder that holds it." if is_missing else ""
        raise UserError(f"{place} is {reference}, which cannot be loaded: {described(error)}{hint}") from error


def search_in(folder: Path) -> None:
    """Let plug-ins be imported from a folder, after all installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def source_files(reference: str, place: str) -> list[Path]:
    """Return the plug-in's module, and the modules of its own project that it imports."""
    module = reference.partition(":")[0]
    if module.startswith("anialign."):
        # Found without importing it, which could take seconds.
        home = ROOT.joinpath(*module.split("."))
        return imported_files([module], ROOT, home if home.is_dir() else home.parent)
    load(reference, place)
    file = Path(getattr(sys.modules[module], "__file__", None) or "").absolute()
    if file.suffix != ".py":
        return []
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    top = root / module.partition(".")[0]
    libraries = {Path(sysconfig.get_path(kind)) for kind in ("purelib", "stdlib")}
    # Beside an installed plug-in lies every other library.
    within = root if root not in libraries else top if top.is_dir() else file
    return [path for path in imported_files([module], root, within) if not path.is_relative_to(ROOT / "anialign")]


def fingerprint(reference: str, place: str) -> str:
    """Name a plug-in by its code, and by its own `fingerprint` attribute, which can stand for weights that it loads."""
    stated = "" if reference.startswith("anialign.") else getattr(load(reference, place), "fingerprint", "")
    return digest(reference, code_digest(source_files(reference, place)), str(stated))


@contextmanager
def blamed(plugin: str, occasion: str) -> Iterator[None]:
    """Report an exception in the block as the plug-in's, as in "The algorithm hinge raised … at step 3"."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | RunError) or shortage(error):
            raise
        raise PluginError(f"{plugin} raised {described(error)} {occasion}.") from error


def described(error: BaseException) -> str:
    """Return a plug-in's exception in one line, with the last place outside anialign and importlib that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    skipped = str(ROOT / "anialign"), "<frozen", sysconfig.get_path("stdlib")
    theirs = [frame for frame in frames if not frame.filename.startswith(skipped) or "site-packages" in frame.filename]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
