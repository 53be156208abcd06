"""A flight recorder for game agents. Start with `record`, and `read` what it wrote."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from otel_gametrace.lazy import export_lazily

if TYPE_CHECKING:
    from otel_gametrace.content.settings import Capture as Capture
    from otel_gametrace.errors import BackendError as BackendError
    from otel_gametrace.errors import BrokenChainError as BrokenChainError
    from otel_gametrace.errors import FileAccessError as FileAccessError
    from otel_gametrace.errors import GameTraceError as GameTraceError
    from otel_gametrace.errors import GapError as GapError
    from otel_gametrace.errors import InvalidInputError as InvalidInputError
    from otel_gametrace.errors import MutationRejected as MutationRejected
    from otel_gametrace.errors import UnrecordableError as UnrecordableError
    from otel_gametrace.errors import WorldError as WorldError
    from otel_gametrace.errors import WriteError as WriteError
    from otel_gametrace.history.api import blame as blame
    from otel_gametrace.history.api import diff as diff
    from otel_gametrace.history.api import effects as effects
    from otel_gametrace.history.api import replay as replay
    from otel_gametrace.history.api import show as show
    from otel_gametrace.journal.entry import Event as Event
    from otel_gametrace.journal.writer import Receipt as Receipt
    from otel_gametrace.query.api import perf as perf
    from otel_gametrace.query.api import sql as sql
    from otel_gametrace.query.api import summarize as summarize
    from otel_gametrace.query.api import verify as verify
    from otel_gametrace.query.recording import RecordedModelCall as RecordedModelCall
    from otel_gametrace.query.recording import RecordedMutation as RecordedMutation
    from otel_gametrace.query.recording import RecordedRun as RecordedRun
    from otel_gametrace.query.recording import RecordedScore as RecordedScore
    from otel_gametrace.query.recording import RecordedToolCall as RecordedToolCall
    from otel_gametrace.query.recording import Recording as Recording
    from otel_gametrace.query.recording import read as read
    from otel_gametrace.recording.calls import Approval as Approval
    from otel_gametrace.recording.calls import ModelCall as ModelCall
    from otel_gametrace.recording.calls import ToolCall as ToolCall
    from otel_gametrace.recording.mutations import Outcome as Outcome
    from otel_gametrace.recording.processor import GameTraceSpanProcessor as GameTraceSpanProcessor
    from otel_gametrace.recording.provider import RecordAllSampler as RecordAllSampler
    from otel_gametrace.recording.provider import SystemIdGenerator as SystemIdGenerator
    from otel_gametrace.recording.recorder import Recorder as Recorder
    from otel_gametrace.recording.recorder import record as record
    from otel_gametrace.recording.rerunning import Rerun as Rerun
    from otel_gametrace.recording.rerunning import rerun as rerun
    from otel_gametrace.recording.run import Run as Run
    from otel_gametrace.recording.timings import MediaRequest as MediaRequest
    from otel_gametrace.recording.timings import RealtimeTimings as RealtimeTimings
    from otel_gametrace.results import BlameResult as BlameResult
    from otel_gametrace.results import CompareResult as CompareResult
    from otel_gametrace.results import DiffResult as DiffResult
    from otel_gametrace.results import Effect as Effect
    from otel_gametrace.results import EvaluateResult as EvaluateResult
    from otel_gametrace.results import Finding as Finding
    from otel_gametrace.results import PerfResult as PerfResult
    from otel_gametrace.results import ReplayResult as ReplayResult
    from otel_gametrace.results import RerunResult as RerunResult
    from otel_gametrace.results import ShowResult as ShowResult
    from otel_gametrace.results import SummaryResult as SummaryResult
    from otel_gametrace.results import VerifyResult as VerifyResult
    from otel_gametrace.rules.comparison import compare as compare
    from otel_gametrace.rules.evaluation import evaluate as evaluate
    from otel_gametrace.world.base import Mutation as Mutation
    from otel_gametrace.world.base import World as World
    from otel_gametrace.world.base import world_hash as world_hash
    from otel_gametrace.world.json_world import JsonWorld as JsonWorld
    from otel_gametrace.world.watching import watch as watch

# Each name is imported at its first use, so that a command does not load the SDK, nor a game the
# readers.
_NAMES_BY_MODULE = {
    "content.settings": "Capture",
    "errors": """BackendError BrokenChainError FileAccessError GameTraceError GapError
        InvalidInputError MutationRejected UnrecordableError WorldError WriteError""",
    "history.api": "blame diff effects replay show",
    "journal.entry": "Event",
    "journal.writer": "Receipt",
    "query.api": "perf sql summarize verify",
    "query.recording": """RecordedModelCall RecordedMutation RecordedRun RecordedScore
        RecordedToolCall Recording read""",
    "recording.calls": "Approval ModelCall ToolCall",
    "recording.mutations": "Outcome",
    "recording.processor": "GameTraceSpanProcessor",
    "recording.provider": "RecordAllSampler SystemIdGenerator",
    "recording.recorder": "Recorder record",
    "recording.rerunning": "Rerun rerun",
    "recording.run": "Run",
    "recording.timings": "MediaRequest RealtimeTimings",
    "results": """BlameResult CompareResult DiffResult Effect EvaluateResult Finding PerfResult
        ReplayResult RerunResult ShowResult SummaryResult VerifyResult""",
    "rules.comparison": "compare",
    "rules.evaluation": "evaluate",
    "world.base": "Mutation World world_hash",
    "world.json_world": "JsonWorld",
    "world.watching": "watch",
}
export_lazily(__name__, _NAMES_BY_MODULE)

if "GAMETRACE_RERUN" in os.environ:  # From here on, no request of the game's reaches a model.
    import_module("otel_gametrace.recording.rerunning").begin_as_launched()
