"""Collectors for what a player waits for beside the model's text: speech, voice and assets.

A sample goes to the record at once, so a collector holds only what is still being timed.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from time import perf_counter
from typing import Literal, get_args

from msgspec.structs import replace

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.recording.calls import ErrorType
from otel_gametrace.recording.run import Run
from otel_gametrace.recording.scope import Block, RecorderContext, enclosing
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details

MediaKind = Literal["Image", "Audio", "Video"]

# Of utterances, and of responses. Past this, the oldest is forgotten: its end never came.
MAX_OPEN = 1024

_ID_ARGUMENTS = {"itemId": "item_id", "responseId": "response_id"}


class _Stopwatch:
    """Its samples belong to the run that it was started in, for as long as that run lasts."""

    def __init__(self, recorder: RecorderContext, outside: Event) -> None:
        self._started = perf_counter()
        self._recorder, self._outside = recorder, outside
        self.capture = recorder.sink.capture
        self._run = enclosing(recorder, Run)

    def elapsed(self) -> float:
        return round((perf_counter() - self._started) * 1000, 4)

    def write(self, kind: str, details: Details) -> None:
        origin, run = self._outside, self._run
        if run is not None:
            origin = run._origin
            if run._ended:  # Under its input's name, the entry would make the run look longer.
                origin = replace(origin, input_id=None, trace_id=None, span_id=None)
        self._recorder.sink.write(replace(origin, kind=kind, details=details))


@dataclass
class _Stream:
    """An utterance or a response."""

    watch: _Stopwatch
    begun: bool = False
    barge_in: _Stopwatch | None = None


class RealtimeTimings:
    """From `recorder.realtime(...)`. Call it as a voice session's events come, from any thread.

    `item_id` names one of the player's utterances, and `response_id` one of the model's responses.
    Either may be left out where there is one at a time. An event whose start was not reported is
    ignored.

    `FirstInputTranscript` and `FinalInputTranscript` are timed from `speech_started`,
    `FirstOutputAudio` and `CompleteOutputAudio` from `response_started`, and `BargeInCancellation`
    from `barge_in`.
    """

    def __init__(self, recorder: RecorderContext, origin: Event) -> None:
        self._recorder, self._origin = recorder, origin
        self._utterances: OrderedDict[str | None, _Stream] = OrderedDict()
        self._responses: OrderedDict[str | None, _Stream] = OrderedDict()
        self._lock = threading.RLock()

    def speech_started(self, item_id: str | None = None) -> None:
        """The player has begun to speak."""
        self._begin(self._utterances, item_id)

    def transcript(self, item_id: str | None = None, *, final: bool = False) -> None:
        """Some of the player's words have come as text; with `final`, all of them."""
        with self._lock:
            if (speech := self._utterances.get(item_id)) is None:
                return
            if not speech.begun:
                speech.begun = True
                _sample(speech.watch, "FirstInputTranscript", itemId=item_id)
            if final:
                del self._utterances[item_id]
                _sample(speech.watch, "FinalInputTranscript", itemId=item_id)

    def response_started(self, response_id: str | None = None) -> None:
        """The model was asked to speak."""
        self._begin(self._responses, response_id)

    def audio(self, response_id: str | None = None) -> None:
        """A chunk of the voice has come. Only the first counts, so call it for each."""
        with self._lock:
            if (response := self._responses.get(response_id)) and not response.begun:
                response.begun = True
                _sample(response.watch, "FirstOutputAudio", responseId=response_id)

    def response_done(self, response_id: str | None = None) -> None:
        """The response has ended by itself. One without audio gives no sample."""
        with self._lock:
            if (response := self._responses.pop(response_id, None)) and response.begun:
                _sample(response.watch, "CompleteOutputAudio", responseId=response_id)

    def barge_in(self, response_id: str | None = None) -> None:
        """The player has interrupted, and the response was asked to stop."""
        with self._lock:
            if (response := self._responses.get(response_id)) and response.barge_in is None:
                response.barge_in = _Stopwatch(self._recorder, self._origin)

    def response_cancelled(self, response_id: str | None = None) -> None:
        """The response has stopped. After a `barge_in`, that gives a sample."""
        with self._lock:
            if (response := self._responses.pop(response_id, None)) and response.barge_in:
                details = _details(response.barge_in, "BargeInCancellation", responseId=response_id)
                response.watch.write(kinds.REALTIME_TIMING, details)

    def _begin(self, streams: OrderedDict[str | None, _Stream], key: str | None) -> None:
        with self._lock:
            streams.pop(key, None)
            streams[key] = _Stream(_Stopwatch(self._recorder, self._origin))
            if len(streams) > MAX_OPEN:
                streams.popitem(last=False)


def _details(watch: _Stopwatch, kind: str, **ids: str | None) -> Details:
    names = {key: watch.capture.name(_ID_ARGUMENTS[key], value) for key, value in ids.items()}
    return known(kind=kind, durationMilliseconds=watch.elapsed(), **names)


def _sample(watch: _Stopwatch, kind: str, **ids: str | None) -> None:
    watch.write(kinds.REALTIME_TIMING, _details(watch, kind, **ids))


class MediaRequest(Block):
    """From `recorder.media(...)`, which starts its clock. The first `ready` or `fail` ends it.

    As a `with` block it is ready at the block's end, or failed if an exception leaves it.
    """

    def __init__(
        self, recorder: RecorderContext, origin: Event, kind: MediaKind, request_id: str | None
    ) -> None:
        name = recorder.sink.capture.name("kind", kind)
        if name not in get_args(MediaKind):
            raise ValueError(f"a media kind is 'Image', 'Audio' or 'Video', not {name!r}")
        self._watch = _Stopwatch(recorder, origin)
        self._details = known(
            kind=name, requestId=recorder.sink.capture.name("request_id", request_id)
        )
        self._open = threading.Lock()  # Taken once, by whichever thread ends the request.

    def _leave(self, error: BaseException | None) -> None:
        if error is None:
            self.ready()
        else:
            self.fail(error)

    def progress(self) -> None:
        """A preview or a percentage has come. Only the first counts."""
        self._details.setdefault("firstProgressMilliseconds", self._watch.elapsed())

    def ready(self) -> None:
        """The game can use the asset."""
        took = self._watch.elapsed()
        self._end(took, {"succeeded": True, "assetAvailableMilliseconds": took})

    def fail(self, error_type: ErrorType = "Failed") -> None:
        """The asset will not come. `error_type` is a name or an exception."""
        name = self._watch.capture.error_type("error_type", error_type) or "Failed"
        self._end(self._watch.elapsed(), {"succeeded": False, "errorType": name})

    def _end(self, took: float, outcome: Details) -> None:
        if self._open.acquire(blocking=False):
            details = self._details | outcome | {"durationMilliseconds": took}
            self._watch.write(kinds.MEDIA_TIMING, details)
