"""A model as files in memory, laid out as in a SavedModel's folder."""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ._errors import Code, Error

Files = dict[str, bytes]

MAIN = "saved_model.pb"
VARIABLES = "variables"
# Running needs only the first of them.
ASSETS = ("assets", "assets.extra", "keras_metadata.pb")
_PARTS = (MAIN, "saved_model.pbtxt", "fingerprint.pb", "debug", VARIABLES, *ASSETS)


@contextlib.contextmanager
def as_errors(action: str) -> Iterator[None]:
    """Gives the system's refusals the status codes that they have in the native code."""
    try:
        yield
    except OSError as error:
        codes = {
            errno.ENOENT: Code.NOT_FOUND,
            errno.EACCES: Code.PERMISSION_DENIED,
            errno.ENOSPC: Code.RESOURCE_EXHAUSTED,
        }
        raise Error(codes.get(error.errno or 0, Code.FAILED_PRECONDITION), f"cannot {action}: {error}") from error


def list_files(folder: Path, part: str) -> list[str]:
    """The paths, within `folder`, of a file or of all files under a subfolder."""
    found = [Path(parent, name) for parent, _, names in os.walk(folder / part, followlinks=True) for name in names]
    return sorted(path.relative_to(folder).as_posix() for path in [folder / part, *found] if path.is_file())


def stamp(path: Path) -> tuple[int, int]:
    """It changes when the file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def name_scratch() -> Path:
    """A session is told at its start where it may write, so the folder is named long before it is made."""
    return Path(tempfile.gettempdir()).resolve() / f"tfgraph-{secrets.token_hex(16)}"


@contextlib.contextmanager
def folder_within(scratch: Path) -> Iterator[Path]:
    """A private folder. Other threads and forked processes may be using `scratch` too, and the last removes it."""
    while True:
        with contextlib.suppress(FileExistsError):
            scratch.mkdir(mode=0o700)
        with contextlib.suppress(FileNotFoundError):
            if hasattr(os, "geteuid") and scratch.lstat().st_uid != os.geteuid():
                raise PermissionError(errno.EACCES, "it belongs to another user", str(scratch))
            folder = Path(tempfile.mkdtemp(dir=scratch))
            break
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            scratch.rmdir()


def write_file(path: Path, content: bytes) -> None:
    """The old file stays until the new one is whole."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".tfgraph", dir=path.parent) as draft:
        _write(Path(draft, "new"), content)
        if path.is_file():
            shutil.copymode(path, Path(draft, "new"))
        Path(draft, "new").replace(path)


def write_folder(path: Path, files: Files) -> None:
    """A SavedModel that is there is replaced, and whatever else lies in its folder stays."""
    path = path.resolve()
    present = os.listdir(path) if path.exists() else []
    if present and not {MAIN, "saved_model.pbtxt"}.intersection(present):
        raise Error(Code.ALREADY_EXISTS, f"cannot write {path}: it exists and is not a SavedModel")

    with tempfile.TemporaryDirectory(prefix=".tfgraph", dir=path.parent) as draft:
        new, old = Path(draft, "new"), Path(draft, "old")
        if present:
            shutil.copytree(path, new, symlinks=True, ignore=lambda folder, _: _PARTS if Path(folder) == path else ())
        for name, content in files.items():
            _write(new / name, content)
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        except BaseException:
            if old.exists() and not path.exists():
                old.rename(path)
            raise


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
