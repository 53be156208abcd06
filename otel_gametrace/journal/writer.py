"""The one writer of recordings: whole lines, in one chain, from any number of threads.

Each entry is one unbuffered write, so what was appended survives the death of the process.
"""

import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw

from otel_gametrace.errors import GameTraceError, UnrecordableError, WriteError
from otel_gametrace.journal import chain, content_file, fileset, kinds, opening
from otel_gametrace.journal.disk import sync_file, sync_folder
from otel_gametrace.journal.entry import Event, entry_of
from otel_gametrace.journal.keys import SigningKey
from otel_gametrace.journal.lines import MAX_LINE_BYTES
from otel_gametrace.journal.signatures import SIGNED_BYTES, SIGNED_KINDS, SIGNING_KEY_ID, Signer
from otel_gametrace.journal.timestamps import now
from otel_gametrace.journal.values import dump_value

MAX_FILE_BYTES = 256 * 1024 * 1024
# Kept free in each file, for an outcome that must follow its mutation and for the closing entry.
_RESERVE_BYTES = 1024
# An entry's envelope is rarely larger than this.
_ENVELOPE_BYTES = 512
# While entries come, the writer looks this often whether its file is still there.
_CHECK_SECONDS = 0.25
_new_tuple = tuple.__new__


# Given an event's kind and details, it returns the details without their content, and the content.
Separate = Callable[[str, Any], tuple[Any, Mapping[str, object]]]


class Receipt(NamedTuple):
    """Where an entry stands in its chain."""

    sequence: int
    hash: str


class NoSnapshot(Exception):
    """An entry that builds on a snapshot was not written, since the current file has none."""


class NotInFile(Exception):
    """An entry that builds on an earlier one was not written, since that is in another file."""


class JournalWriter:
    """`header` is added to the details of `recording.opened` and `recording.resumed`.

    With `separate`, the content of each event goes into a file beside the record's, and counts
    towards `max_file_bytes`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mode: opening.Mode = "create",
        key: str | bytes | None = None,
        signing_key: SigningKey | None = None,
        max_file_bytes: int = MAX_FILE_BYTES,
        rotate: bool = True,
        fsync: bool = False,
        header: Mapping[str, object] | None = None,
        separate: Separate | None = None,
    ) -> None:
        if max_file_bytes <= 0:
            raise ValueError("max_file_bytes must be positive")
        self.path = Path(path).absolute()  # The game may change its directory before a rotation.
        self.key = chain.key_bytes(key)
        if self.key is not None and signing_key is not None:
            raise WriteError(
                "a keyed chain cannot be signed, since nobody without its secret could check it. "
                "Give a signing key alone, without key=, --key-file or GAMETRACE_KEY."
            )
        # Whether `append_together` has written a snapshot to the current file.
        self.has_snapshot = False
        # Called after an `append` that began a new file, when the writer's lock is free again.
        self.on_rotation: Callable[[], None] | None = None
        # Told when the file has been moved. Without it, that stops the writer as a deletion does.
        self.on_move: Callable[[str], None] | None = None
        # Whether the writer stopped because someone took its file away or changed its length.
        self.lost_file = False
        self.was_moved = False
        # No code of the game's ever runs under this lock, except a signal handler.
        self._lock = threading.RLock()
        self._digest = chain.digest_for(self.key)
        reserve = _RESERVE_BYTES + (SIGNED_BYTES if signing_key else 0)
        self._room = self._usual_room = max_file_bytes - reserve
        self._rotates = rotate
        self._separate, self.is_erasable = separate, separate is not None
        self._content: content_file.ContentWriter | None = None
        self._fsync = fsync
        self._stopped: str | None = None
        self._synced_number = self._rotated_at = self._earlier_files_end = 0
        self._check_at = 0.0
        self._busy = self._rotating = False
        # The latest line that a write began on: its receipt, and where it starts and ends.
        self._attempt: tuple[Receipt, int, int] | None = None
        self._deferred: deque[Callable[[], object]] = deque()
        try:
            claim = opening.claim(self.path, mode, self.key)
        except OSError as error:
            raise WriteError(f"cannot open {self.path} for writing: {error}") from error
        self._file, self._number = claim.file, claim.number
        self._size = os.fstat(self._file.fileno()).st_size
        self._file_is_fresh = self._size == 0
        self.recording_id = claim.recording_id or os.urandom(16).hex()
        self._header = chain.chain_header(self.recording_id, self.key) | dict(header or {})
        last = claim.last
        self.resumed = last is not None
        self.head = Receipt(last.sequence, last.hash) if last else Receipt(0, chain.FIRST_PREV_HASH)
        self._signer: Signer | None = None
        if signing_key is not None:
            self._signer = Signer(signing_key, self.recording_id, *self.head)
            self._header[SIGNING_KEY_ID] = signing_key.id
        _writers.add(self)
        try:
            self._begin(claim)
        except BaseException:
            self._stop("it could not be opened")
            raise

    def _begin(self, claim: opening.Claim) -> None:
        self._open_content()
        if claim.last is None:
            self._open_file()
        elif claim.last.kind == kinds.ROTATED:  # The last writer stopped in mid-rotation.
            if claim.last.details().get("nextFile") != self._number:
                self._next_file()
            self._open_file()
        if claim.last is not None or "tornBytes" in claim.recovery:
            self.append(Event(kinds.RESUMED, self._header | claim.recovery))

    @property
    def stopped(self) -> bool:
        return self._stopped is not None

    def append(
        self,
        event: Event,
        *,
        same_file: bool = False,
        needs_snapshot: bool = False,
        builds_on: int = 0,
    ) -> Receipt | None:
        """Write one event. `same_file` keeps it in the file of the entry before it.

        Raises UnrecordableError if this event cannot be stored, WriteError if no more can, and
        with `needs_snapshot`, NoSnapshot if the file that it would go into has none. `builds_on`
        is the sequence of an entry that must be in that file too, or else NotInFile is raised.
        Returns None for a call from a signal handler or finalizer that has interrupted another
        call on the same thread: that event is written as soon as the other one is.
        """
        if self._separate is None:
            value, content = event.details, b""
            details = dump_value(value) if type(value) is dict else _stored(value)
        else:
            bare, apart = self._separate(event.kind, event.details)
            details, content = _stored(bare), _stored(apart or None)
        with self._lock:
            if self._busy:
                if builds_on:
                    raise NotInFile  # Nobody knows yet which file it will go into.
                self._deferred.append(partial(self.append, event, same_file=same_file))
                return None
            number = self._number
            try:
                self._busy = True
                receipt = self._write(event, details, same_file, needs_snapshot, builds_on, content)
            finally:
                self._busy = False
                if self._deferred:
                    self._finish_turn()
        if number != self._number and self.on_rotation is not None:
            self.on_rotation()
        return receipt

    def append_together(
        self, events: Sequence[Event], *, snapshot: bool, only_if: Callable[[], bool] = lambda: True
    ) -> None:
        """Write events into one file. `only_if` is asked once nothing else can be written.

        With `snapshot`, they hold the world's whole state. Their file then has room for as much
        again, so that a large world is not all that we write.
        """
        stored = [(event, _stored(event.details)) for event in events]
        size = sum(len(details) + _ENVELOPE_BYTES for _, details in stored)
        with self._lock:
            if self._busy:
                later = partial(self.append_together, events, snapshot=snapshot, only_if=only_if)
                self._deferred.append(later)
                return
            try:
                self._busy = True
                self._refuse_if_stopped()
                if not only_if():
                    return
                if self._size + size > self._room:
                    self._make_room()
                for event, details in stored:
                    self._write(event, details, same_file=True)
                self._file_is_fresh &= snapshot and not self.has_snapshot
                self.has_snapshot |= snapshot
                if snapshot and self._rotates:
                    self._room = max(self._room, 2 * size)
            finally:
                self._finish_turn()

    def sign(self) -> None:
        """With a signing key, sign what has been written, so that a crash leaves none unsigned."""
        if self._signer is None:
            return
        with self._lock:
            if self._busy:
                self._deferred.append(self.sign)
                return
            try:
                self._busy = True
                self._write_signature(self._signer)
            finally:
                self._finish_turn()

    def sync(self) -> None:
        """Wait until everything so far is on the disk, and not only with the operating system."""
        with self._lock:
            self._refuse_if_stopped()
            try:
                if self._content is not None:
                    self._content.sync()
                sync_file(self._file.fileno())
                if not self._busy or self._attempt is None or self._attempt[2] == self._size:
                    self.check_file()
                if self._synced_number != self._number:  # A new file's name must last too.
                    with suppress(FileNotFoundError):  # The folder has been moved.
                        sync_folder(self.path.parent)
                    self._synced_number = self._number
            except OSError as error:
                raise self._fail(error) from error

    def check_file(self) -> None:
        """Raise WriteError, and stop, if the file no longer holds what was written to it."""
        self._refuse_if_stopped()
        self._check_at = time.monotonic() + _CHECK_SECONDS
        path = fileset.file_of(self.path, self._number)
        try:
            ours = os.fstat(self._file.fileno())
            in_place = path.exists() and os.path.samestat(ours, path.stat())
        except OSError as error:
            raise self._fail(error) from error
        if ours.st_size != self._size:
            harm = "truncated" if ours.st_size < self._size else "written to"
        elif in_place:
            return
        elif not ours.st_nlink:
            harm = "deleted or replaced"
        elif self.on_move is None:
            harm = "moved"
        else:
            self.was_moved = True
            self.on_move(f"{path} was moved or renamed. Recording goes on in the moved file.")
            return
        self.lost_file = True
        raise self._fail(f"{path.name} was {harm} while it was open")

    def close(self, details: object = None) -> None:
        """Seal the record. A writer that has failed leaves it unsealed, since it is not whole."""
        with self._lock:
            if self._rotating:  # A signal handler has interrupted the rotation.
                self._deferred.append(partial(self.close, details))
                return
            if self._busy and not self.stopped:
                # A signal handler has interrupted a write, and may end the process next.
                self._recover()
                self._finish_turn()
            if not self.stopped:
                self.append(Event(kinds.SEALED, details), same_file=True)
                self.sync()
                self._stop("it is closed")

    def _finish_turn(self) -> None:
        self._busy = False
        while self._deferred:
            with suppress(GameTraceError):  # Whoever asked for it is no longer there to be told.
                self._deferred.popleft()()

    def _write(
        self,
        event: Event,
        details: bytes,
        same_file: bool,
        needs_snapshot: bool = False,
        builds_on: int = 0,
        content: bytes = b"",
    ) -> Receipt:
        signer, clock = self._signer, time.monotonic()
        if (
            signer is not None
            and (self.head[0] >= signer.due_sequence or clock >= signer.due_time)
            and not same_file
        ):
            self._write_signature(signer)
        if self._stopped is not None or clock > self._check_at:
            self.check_file()
        last = self.head
        sequence = last.sequence + 1
        stored, beside = (
            content_file.link(details, content, sequence) if content else (details, b"")
        )
        entry = entry_of(event, stored, event.timestamp or now())
        link = signer.link if same_file and signer and event.kind in SIGNED_KINDS else chain.link
        line, head = link(entry, sequence, last.hash, self._digest)
        size = len(line)
        if size > MAX_LINE_BYTES:
            raise UnrecordableError(
                f"a {event.kind} entry of {size:,} bytes is over the line limit of 10 MiB"
            )
        start, end = self._size, self._size + size
        if 0 < builds_on <= self._earlier_files_end:
            raise NotInFile
        if not same_file:
            full = end + self._content.size + len(beside) if self._content else end
            if full > self._room and self._make_room():
                return self._write(event, details, False, needs_snapshot, builds_on, content)
            if needs_snapshot and not self.has_snapshot:
                raise NoSnapshot
            self._file_is_fresh = False
        receipt = _new_tuple(Receipt, (sequence, head))  # Twice as fast as its constructor.
        self._attempt = receipt, start, end
        try:
            if beside and self._content is not None:
                self._content.append(receipt.sequence, beside, sync=self._fsync)
            written = self._file.write(line)
            while written < size:
                written += self._file.write(line[written:])
            if self._stopped is not None:  # A signal handler has sealed the record after it.
                return receipt
            self.head, self._size = receipt, end
        except (OSError, ValueError) as error:
            self._refuse_if_stopped()
            raise self._fail(error) from error
        except BaseException:
            self._recover()
            raise
        if self._fsync:
            self.sync()
        return receipt

    def _write_signature(self, signer: Signer) -> None:
        if signer.head != self.head.hash:
            self._write(Event(kinds.SIGNED), b"", same_file=True)

    def _recover(self) -> None:
        """A signal can land on either side of a write; only the file knows which."""
        if self._attempt is None or self.stopped or self._attempt[0] <= self.head:
            return
        receipt, start, end = self._attempt
        size = os.fstat(self._file.fileno()).st_size
        if size == end:
            self.head, self._size = receipt, end
        elif size != start:
            self._stop("a write was interrupted")

    def _make_room(self) -> bool:
        if not self._rotates:
            raise self._fail("the file is at max_file_bytes, and rotate is off")
        if self._file_is_fresh:  # An entry that is larger than the limit gets a file to itself.
            return False
        # A signal handler cannot seal the record during the rotation, so the long wait comes first.
        self.sync()
        try:
            self._rotating = True
            self._rotate()
        except BaseException as error:
            # The game may catch a Ctrl-C and go on, so the rotation gets one more try.
            try:
                self._rotate()
            except BaseException:
                self._stop(f"rotation failed ({error!r})")
            raise
        finally:
            self._rotating = False
        return True

    def _rotate(self) -> None:
        """Goes on from wherever an earlier try was interrupted."""
        if not self._file_is_fresh:
            if self._rotated_at != self.head.sequence:
                self._rotated_at = self.head.sequence + 1
                self._write_own(Event(kinds.ROTATED, {"nextFile": self._number + 1}))
            self.sync()  # A power cut must not leave a later file with an earlier one cut short.
            self._next_file()
        if not self._size:
            self._open_file()

    def _next_file(self) -> None:
        try:
            path = fileset.file_of(self.path, self._number + 1)
            if path.exists() and path.stat().st_size:
                raise FileExistsError(f"{path} already exists")
            following = opening.open_locked(path)
        except (OSError, WriteError) as error:
            raise self._fail(error) from error
        self._earlier_files_end = self.head.sequence
        full, self._file, self._number, self._size = self._file, following, self._number + 1, 0
        self._file_is_fresh, self.has_snapshot, self._room = True, False, self._usual_room
        full.close()
        self._open_content()

    def _open_content(self) -> None:
        if self._separate is None:
            return
        if self._content is not None:
            self._content.close()
        path = fileset.file_of(self.path, self._number)
        try:
            self._content = content_file.ContentWriter(path, self.recording_id, self.head.sequence)
        except OSError as error:
            raise self._fail(error) from error

    def _open_file(self) -> None:
        self._write_own(Event(kinds.OPENED, self._header | {"file": self._number}))

    def _write_own(self, event: Event) -> None:
        self._write(event, dump_value(event.details), same_file=True)

    def _refuse_if_stopped(self) -> None:
        if self._stopped is not None:
            raise WriteError(f"{self.path} takes no more entries: {self._stopped}")

    def _fail(self, reason: object) -> WriteError:
        self._stop(f"a write failed ({reason})")
        return WriteError(f"{self.path}: recording has stopped, because a write failed ({reason})")

    def _stop(self, reason: str) -> None:
        self._stopped = self._stopped or reason
        if self._content is not None:
            self._content.close()
        self._file.close()

    def _abandon_in_child(self) -> None:
        self._lock = threading.RLock()  # Another thread may have held it at the fork.
        self._busy = self._rotating = False
        self._deferred.clear()
        self._stop("this process is a fork of its writer; open a recording of its own")


def _stored(details: object) -> bytes:
    if type(details) is Raw:
        return bytes(details)
    return b"" if details is None else dump_value(details)


_writers: weakref.WeakSet[JournalWriter] = weakref.WeakSet()


def _abandon_all() -> None:
    for writer in _writers:
        writer._abandon_in_child()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_all)
