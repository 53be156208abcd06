"""Opening, syncing, locking and replacing files, which differ on Linux, macOS and Windows."""

import errno
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from otel_gametrace.journal import windows

    _opener = windows.open_sharing_all
else:
    import fcntl

    _opener = None

# Windows locks keep readers out too, so the locked byte lies far past any end of file.
_LOCKED_BYTE = 2**40
_HELD_BY_ANOTHER = (BlockingIOError, PermissionError)
# Windows replaces no file that is open, and readers and virus scanners open one for a moment.
_RETRY_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0) if sys.platform == "win32" else ()

# For the command's progress line: the file that was opened last, and its stream while that lives.
latest_opened: tuple[Path, Callable[[], BinaryIO | None]] = Path(), lambda: None


def open_to_read(path: Path, buffering: int = -1) -> BinaryIO:
    """Open a file that a game may be writing, and may rename or delete while it is open."""
    global latest_opened
    stream = open(path, "rb", buffering, opener=_opener)  # noqa: SIM115
    latest_opened = path, weakref.ref(stream)
    return stream


def lacks_line_feed(path: Path, size: int) -> bool:
    """Whether a file of this `size` ends in the middle of a line."""
    with open_to_read(path) as stream:
        stream.seek(max(0, size - 1))
        return stream.read(1) not in (b"", b"\n")


def create_private(path: Path) -> BinaryIO:
    """Open a new file that only its owner may read. Raises FileExistsError if the name is taken."""
    if sys.platform == "win32":
        return open(path, "xb", opener=windows.create_for_owner)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def delete(path: Path) -> None:
    """Delete a file so that its name is free at once, though a reader may have it open."""
    if sys.platform == "win32":  # On some file systems, the name lasts until the reader is done.
        path = path.rename(path.with_name(f".{os.urandom(4).hex()}.deleted"))
    path.unlink()


def sync_file(descriptor: int) -> None:
    """Wait until a file's bytes are on the disk, and not only with the operating system."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the bytes in the drive's own cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:  # Some file systems, such as network shares, do not offer it.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise


def sync_folder(folder: Path) -> None:
    """Wait until the names of a folder's files are on the disk."""
    if sys.platform == "win32":  # It opens no folder, and NTFS journals the name by itself.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Shared folders of virtual machines cannot do it.
            raise
    finally:
        os.close(descriptor)


def lock(descriptor: int) -> bool:
    """Take the writer's lock until the descriptor or its process ends. False if it is taken."""
    # `is_being_written` holds the lock for an instant, which must not turn a writer away.
    for _ in range(10):
        try:
            _try_lock(descriptor, exclusive=True)
        except _HELD_BY_ANOTHER:
            time.sleep(0.005)
        else:
            return True
    return False


def is_being_written(path: Path) -> bool:
    with open_to_read(path) as stream:
        try:
            _try_lock(stream.fileno(), exclusive=False)
        except _HELD_BY_ANOTHER:
            return True
    return False


def _try_lock(descriptor: int, exclusive: bool) -> None:
    if sys.platform == "win32":
        windows.lock_byte(descriptor, _LOCKED_BYTE, exclusive)
        if not exclusive:  # Closing the file releases it too, but not always at once.
            windows.unlock_byte(descriptor, _LOCKED_BYTE)
    else:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a stream that becomes `path`, whole, if the block ends without an error."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            yield stream
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, target: Path) -> None:
    for pause in _RETRY_PAUSES:
        try:
            return os.replace(draft, target)
        except PermissionError:
            time.sleep(pause)
    try:
        os.replace(draft, target)
    except PermissionError as error:  # As it comes, it names the draft, which the user never saw.
        problem = "it is read-only, or another program has it open"
        raise PermissionError(error.errno, problem, str(target)) from error
