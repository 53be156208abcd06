"""Admits requests, and stores them in groups that share one fsync.

A request waits here as the bytes that came. Only the one being written is decoded, so the limits
below bound the bridge's memory.

Requests are stored one after another, so all others wait while a large snapshot is checked.
"""

import asyncio
import time
import traceback
from collections import Counter, deque
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from otel_gametrace.bridge.access import Reason, Refusal
from otel_gametrace.bridge.store import RETRY_SECONDS, Store

MAX_REQUESTS = 256
# One request may be larger, if it is alone.
MAX_WAITING_BYTES = 32 * 1024 * 1024
UPLOAD_SECONDS = 60

# The first of a group waits for the last, so a group takes no more after this long.
_GROUP_SECONDS = 0.1
_LOG_SECONDS = 60

# Decodes a body, adds it to the store and gives the reply. Raises Refusal.
Work = Callable[[Store, bytes], Message]


class _Job(NamedTuple):
    work: Work
    body: bytes
    answer: asyncio.Future[Message | Refusal]
    is_request: bool = True


class Intake:
    """Lives on the event loop. `run` lends the store to one thread at a time."""

    def __init__(self, store: Store, max_request_bytes: int, tell: Callable[[str], None]) -> None:
        self.store = store
        self.max_request_bytes = max_request_bytes
        self.tell = tell
        self._jobs: deque[_Job] = deque()
        self._wake = asyncio.Event()
        self._stopping = False
        self._requests = self._bytes = self._acknowledged = 0
        self._refused: Counter[str] = Counter()
        self._logged_at: dict[Reason, float] = {}

    async def take(self, chunks: AsyncIterable[bytes], work: Work) -> Message:
        """The reply to a request, once all of it is on the disk. Raises Refusal."""
        body = await self._receive(chunks)
        job = _Job(work, body, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._wake.set()
        answer = await job.answer
        if isinstance(answer, Refusal):
            raise answer
        self._acknowledged += 1
        return answer

    def put(self, work: Callable[[], None]) -> asyncio.Future[Message | Refusal]:
        """Queue work of the bridge's own among the requests. It is under none of their limits."""

        def do(store: Store, body: bytes) -> Message:
            work()
            return Empty()

        job = _Job(do, b"", asyncio.get_running_loop().create_future(), is_request=False)
        self._jobs.append(job)
        self._wake.set()
        return job.answer

    def check_size(self, size: int) -> None:
        if size > self.max_request_bytes:
            raise Refusal(
                Reason.TOO_LARGE,
                f"the request is over the limit of {self.max_request_bytes:,} bytes, "
                "uncompressed. Send smaller batches, or raise --max-request-bytes.",
            )

    def count(self, refusal: Refusal) -> None:
        reason, now = refusal.reason, time.monotonic()
        self._refused[reason.label] += 1
        if now >= self._logged_at.get(reason, -_LOG_SECONDS) + _LOG_SECONDS:
            self._logged_at[reason] = now
            self.tell(
                f"warning: refused a request ({reason.label}, {self._refused[reason.label]:,} so "
                "far). Its sender was told why."
            )

    def health(self) -> dict[str, object]:
        """The keys of `GET /health`. The counters start at 0 with each process.

        `sequence` and `hash` are of the last entry that is on the disk. `requests` were
        acknowledged, and shared `syncs` fsyncs. `refused` is by reason, and lacks the requests that
        gRPC itself refuses for their size. What is waiting has not been answered yet.
        """
        return {
            "recordingId": self.store.recording_id,
            **self.store.head._asdict(),
            "requests": self._acknowledged,
            **self.store.counters,
            "refused": dict(self._refused),
            "waitingRequests": self._requests,
            "waitingBytes": self._bytes,
        }

    async def run(self) -> None:
        """Until `stop`, and then until nothing waits."""
        while self._jobs or not self._stopping:
            if not self._jobs:
                self._wake.clear()
                # Without traffic too, the store notices a file that has gone, and recovers.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), RETRY_SECONDS / 2)
            for job, answer in await asyncio.to_thread(self._write_group):
                if job.is_request:
                    self._release(len(job.body))
                if not job.answer.cancelled():
                    job.answer.set_result(answer)

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def _receive(self, chunks: AsyncIterable[bytes]) -> bytes:
        """The request keeps its place, and its bytes count, until it has been written."""
        parts, size = [], 0
        self._requests += 1
        try:
            self._check_room(size)
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in chunks:
                    parts.append(chunk)
                    size += len(chunk)
                    self._bytes += len(chunk)
                    self.check_size(size)
                    self._check_room(size)
        except BaseException as error:
            self._release(size)
            if isinstance(error, TimeoutError):
                problem = f"the request took over {UPLOAD_SECONDS} s to arrive; send it again"
                raise Refusal(Reason.STALLED, problem) from None
            raise
        return b"".join(parts)

    def _check_room(self, own_bytes: int) -> None:
        if self._requests > MAX_REQUESTS or self._bytes > max(MAX_WAITING_BYTES, own_bytes):
            raise Refusal(Reason.OVERLOAD, "the bridge has too much waiting; send this again")

    def _release(self, size: int) -> None:
        self._requests -= 1
        self._bytes -= size

    def _write_group(self) -> list[tuple[_Job, Message | Refusal]]:
        self.store.recover()
        done = []
        deadline = time.monotonic() + _GROUP_SECONDS
        while self._jobs and time.monotonic() < deadline:
            job = self._jobs.popleft()
            done.append((job, self._attempt(job)))
        if all(isinstance(answer, Refusal) for _, answer in done):
            return done
        try:
            self.store.sync()
        except Refusal as refusal:
            return [(job, each if isinstance(each, Refusal) else refusal) for job, each in done]
        return done

    def _attempt(self, job: _Job) -> Message | Refusal:
        try:
            return job.work(self.store, job.body)
        except Refusal as refusal:
            # A new one, since a traceback would keep the decoded request alive.
            return Refusal(refusal.reason, str(refusal))
        except Exception as error:
            # One request must not end the service. The error's text may quote it, so is left out.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
            self.tell(f"error: a fault in the bridge ({fault}). Please report it.")
            return Refusal(Reason.FAULT, f"the bridge failed on this request ({fault})")
