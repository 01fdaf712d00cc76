"""Writing files so that each is whole or absent, and a failure leaves the earlier one in place."""

import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

# A file's bytes, or an array to store as .npy. Encoders never get the file itself: Pillow and
# NumPy would write to its descriptor, and overlook a write that falls short.
Contents = bytes | NDArray[Any]

_ACCESS_LIST = "system.posix_acl_access"


def check_destination(path: Path) -> None:
    """Lets a command refuse before its work, and not after."""
    if path.is_dir():
        raise ValueError(f"{path}: is a directory; name a file")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: there is no directory {path.parent}")


def write_files(files: Mapping[Path, Contents], source: Path | None = None) -> None:
    """No file takes its name until all of them are written. None is more readable to others
    than the `source` that it was made from."""
    for path in files:
        check_destination(path)
    # A pipe or a device is written to, never replaced.
    partials = {
        path: path.resolve().with_name(f".tilefold-{os.urandom(8).hex()}.partial")
        for path in files
        if path.is_file() or not path.exists()
    }
    # Waiting for the disk takes longer than making a thumbnail, so it is only for replacing.
    is_durable = any(path.exists() for path in partials)
    with _temporary(partials.values()):
        try:
            for path, contents in files.items():
                if path in partials:
                    _write_partial(partials[path], contents, path, source, is_durable)
                else:
                    with path.open("wb") as stream:
                        _write(stream, contents)
            for path, partial in partials.items():
                partial.replace(path.resolve())
        except OSError as error:
            raise OSError(f"{path}: cannot be written: {error.strerror or error}") from None


def _write(file: BinaryIO, contents: Contents) -> None:
    if isinstance(contents, bytes):
        file.write(contents)
    else:
        np.save(SimpleNamespace(write=file.write), contents)


def _write_partial(
    partial: Path, contents: Contents, destination: Path, source: Path | None, is_durable: bool
) -> None:
    replaces = destination.exists()
    private = source if source and source.is_file() and _is_private(source) else None
    # Nobody else may open a private file's successor before it has the same permissions.
    mode = 0o600 if replaces or private else 0o666
    with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if replaces:
            _copy_permissions(destination, partial, private)
        elif private:
            _share_like(private, partial, private.stat().st_mode & 0o066 & ~_umask() | 0o600)
        _write(file, contents)
        file.flush()
        if is_durable:
            os.fsync(file.fileno())


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _access_list(path: Path) -> bytes | None:
    """Linux's rights for further users and groups. A mode's bits for the group then limit all of
    those, and no longer say what the file's own group may do."""
    try:
        return os.getxattr(path, _ACCESS_LIST)
    except (OSError, AttributeError):
        return None


def _is_private(path: Path) -> bool:
    return path.stat().st_mode & 0o044 != 0o044 or _access_list(path) is not None


def _share_like(source: Path, target: Path, mode: int) -> None:
    """Gives `target` this mode, less all that `source` denies to its group or to others."""
    original, entries = source.stat(), _access_list(source)
    with suppress(OSError):
        os.chown(target, -1, original.st_gid)
    with suppress(OSError):
        if entries and target.stat().st_gid == original.st_gid:
            os.setxattr(target, _ACCESS_LIST, entries)
        elif _access_list(target):  # It has inherited its folder's.
            os.removexattr(target, _ACCESS_LIST)
    has_same_readers = target.stat().st_gid == original.st_gid and (
        bool(_access_list(target)) == bool(entries)
    )
    allowed = original.st_mode if has_same_readers else 0
    with suppress(PermissionError):  # A FAT drive has no permissions to set.
        target.chmod(stat.S_IMODE(mode) & (allowed | ~0o077))


def _copy_permissions(earlier: Path, target: Path, private: Path | None) -> None:
    status = earlier.stat()
    # A member of the group can keep the group; only root can keep another's ownership.
    with suppress(OSError):
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)
    if private and not private.samefile(earlier):
        _share_like(private, target, status.st_mode)
        return
    with suppress(PermissionError):  # A FAT drive has no permissions to set.
        shutil.copystat(earlier, target)


@contextmanager
def _temporary(paths: Iterable[Path]) -> Iterator[None]:
    """Removes the files after the block, or when a signal ends the process inside it."""

    def remove() -> None:
        for path in paths:
            with suppress(OSError):
                path.unlink()

    def terminate(number: int, _frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        # The first process of a container outlives a signal that it does not handle.
        raise SystemExit(128 + number)

    # Only the main thread can set a handler, and a program's own handlers stay.
    fatal = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        for number in fatal:
            signal.signal(number, terminate)
        yield
    finally:
        remove()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
