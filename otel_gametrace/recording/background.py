"""`export=`: a thread that follows the file, so that the game never waits for a backend.

It always keeps the default pace. A game that makes over 750 traces a second for long should run
`gametrace export --follow --rate 0` beside it instead.

OTEL_TRACES_EXPORTER is not read, since it chooses the exporters of the SDK's own automatic setup.
OTEL_SDK_DISABLED stops only this thread, since whoever runs `gametrace export` means to send.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from otel_gametrace.errors import GameTraceError, InvalidInputError
from otel_gametrace.export.client import Client
from otel_gametrace.export.endpoints import VariableError
from otel_gametrace.export.exporter import Exporter
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.reader import JournalReader
from otel_gametrace.journal.writer import JournalWriter
from otel_gametrace.recording.sink import EXPORT_THREAD, Sink, logger

# At exit, a backend gets this long for each answer, and this long in all.
QUIET_SECONDS = 2.0
CLOSING_SECONDS = 10.0


class _OwnRecord:
    """The files of this process's writer, less any that are deleted or moved before their turn."""

    def __init__(self, writer: JournalWriter, warn: Callable[[str], None]) -> None:
        self.anchor, self._writer, self._warn = writer.path, writer, warn

    def is_live(self) -> bool:
        return not self._writer.stopped

    def stored(self, follow: Follow | None = None) -> Iterator[Entry]:
        begun = 0  # The number of the latest file that has been read from.
        while True:
            if later := [it for it in fileset.existing_files(self.anchor) if it > begun]:
                path, begun = fileset.file_of(self.anchor, later[0]), later[0]
                entries = JournalReader([path], Integrity(), self._writer.key, follow)
                with suppress(FileNotFoundError):
                    for index, entry in enumerate(entries):
                        begun += entry.kind == kinds.OPENED and index > 0
                        yield entry
                    if max(fileset.existing_files(self.anchor), default=0) <= begun:
                        return
            else:
                self._warn(f"The newest file of {self.anchor} is gone. Export waits for the next.")
                if follow is None or not follow():
                    return


class BackgroundExport:
    """Raises BackendError if `endpoint` is no address. No environment variable makes it raise."""

    def __init__(self, endpoint: str | None) -> None:
        self._is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        if self._is_disabled:
            logger.info("OTEL_SDK_DISABLED is true, so the record is written but not exported.")
            return
        try:
            self._client = Client(endpoint)
        except VariableError as error:
            advice = "Once that is mended, `gametrace export` sends the record."
            logger.warning("Nothing is exported. %s %s", error, advice)
        else:
            self._thread = threading.Thread(target=self._run, name=EXPORT_THREAD, daemon=True)

    def start(self, sink: Sink) -> None:
        if self._thread is None:
            return
        self._sink, self._first = sink, sink.writer.head.sequence
        self._exporter = Exporter(
            _OwnRecord(sink.writer, self._warn),
            self._client,
            self._warn,
            # A thread that is busy keeps the interpreter for 5 ms at a time: a third of a frame.
            pause=lambda: time.sleep(1e-6),
            idle=self._idle,
            unattended=True,
        )
        self._thread.start()

    def flush(self, sequence: int, deadline: float) -> bool:
        """Whether the endpoint takes every span that had ended at entry `sequence` in time."""
        if self._thread is None:
            return self._is_disabled
        # A log handler may flush from our own thread, which cannot wait for itself.
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._wake.set()
            while self._exporter.answered < sequence and self._thread.is_alive():
                if (left := deadline - time.monotonic()) <= 0:
                    break
                time.sleep(min(left, 0.002))
        delivery = self._exporter.delivery
        is_answered = self._exporter.answered >= sequence
        has_gap = self._exporter.last_lost >= self._first
        return is_answered and not (has_gap or delivery.passed_over or delivery.rejected_spans)

    def close(self) -> None:
        """Send what is left, for as long as that gets anywhere."""
        # In a forked child the thread is not alive, and the locks are not ours.
        if self._thread is None or not self._thread.is_alive():
            return
        self._exporter.stop.set()
        self._wake.set()
        asked = time.monotonic()
        while self._thread.is_alive():
            now, progressed = time.monotonic(), max(asked, self._exporter.progressed_at)
            if now - progressed > QUIET_SECONDS or now - asked > CLOSING_SECONDS:
                self._give_up(f"{self._client.endpoint} has not taken every span yet.")
                self._client.close()
                return
            self._thread.join(0.02)

    def _run(self) -> None:
        try:
            if refused := self._exporter.run(follow=True).passed_over:
                self._give_up(f"{self._client.endpoint} refused {refused} request(s) for good.")
            elif self._exporter.answered < self._sink.writer.head.sequence:
                self._give_up(f"Entries after {self._exporter.answered} were not exported.")
        except InvalidInputError as error:  # The command would refuse the record too.
            self._warn(f"Export has stopped. {error}")
        except (GameTraceError, OSError) as error:
            self._give_up(str(error))
        finally:
            self._client.close()

    def _idle(self, seconds: float) -> None:
        self._wake.wait(seconds)
        self._wake.clear()

    def _warn(self, message: str) -> None:
        self._sink.warn_once(message, message)

    def _give_up(self, reason: str) -> None:
        writer, numbers = self._sink.writer, []
        with suppress(OSError):
            numbers = list(fileset.existing_files(writer.path))
        is_in_a_row = bool(numbers) and numbers[-1] - numbers[0] < len(numbers)
        file = f'"{writer.path}"'
        if writer.was_moved or writer.lost_file or not is_in_a_row:
            file, advice = "FILES", "Files were moved or deleted. Put each unbroken series of those"
            advice += " that are left in a new folder, and run `{}` with its files in order."
        elif numbers[0] > 1:
            advice = "The oldest files are gone. `{}` sends what the others hold."
        else:
            advice = "Nothing is lost: `{}` sends the rest."
        command = f"gametrace export {file} --endpoint {self._client.endpoint}"
        self._sink.warn_once("export", f"{reason} {advice.format(command)}")
