"""The kinds of entry that this package writes or interprets. Any other kind is kept as it is."""

# Bookkeeping of the record itself. These count in no figure.
BOOKKEEPING = "recording."
OPENED = "recording.opened"
RESUMED = "recording.resumed"
ROTATED = "recording.rotated"
SEALED = "recording.sealed"
SIGNED = "recording.signed"
NOTE = "recording.note"
BATCH = "recording.batch"
PART = "recording.part"
# For reruns: the tick that the game's loop had reached at the next entry, the hash of its real
# world at the end, the exception that ended it, and a remark of a rerun's own.
TICK = "recording.tick"
LAST_STATE = "recording.state"
CRASHED = "recording.crashed"
RERUN = "recording.rerun"

SNAPSHOT = "world.snapshot"
MUTATION = "world.mutation"
OUTCOME = "world.outcome"
CHECKPOINT = "world.checkpoint"
MARK = "world.mark"
POLICY_DECISION = "policy.decision"
REMEMBERED = "value.remembered"
SCORE = "score.recorded"
# A command of CoreAI's that changes no world, such as a model's reply.
COREAI_ROUTED = "coreai.routed"

REALTIME_TIMING = "timing.realtime"
MEDIA_TIMING = "timing.media"
TIMINGS = (REALTIME_TIMING, MEDIA_TIMING)

# Other people's spans, as they came.
SPAN_STARTED = "otel.span.started"
SPAN = "otel.span"
FOREIGN = frozenset((SPAN_STARTED, SPAN))
# Made on reading, where spans show work that could not be read as a call.
UNREAD = "otel.unread"

# The lifecycle of a run, under OpenGameAgent's names, so that one spec serves both.
INPUT_RECEIVED = "input.received"
SESSION_LOADED = "session.loaded"
CONTEXT_COLLECTED = "context.collected"
TOOLS_COLLECTED = "tools.collected"
ROUTE_SELECTED = "route.selected"
SKILLS_SELECTED = "skills.selected"
MODEL_REQUESTED = "model.request.started"
MESSAGE_STARTED = "kernel.messagestarted"
MESSAGE_UPDATED = "kernel.messageupdated"
MESSAGE_ENDED = "kernel.messageended"
TOOL_STARTED = "kernel.toolstarted"
TOOL_PROGRESSED = "kernel.toolprogressed"
TOOL_REPEATED = "kernel.toolrepeatdetected"
TOOL_ENDED = "kernel.toolended"
APPROVAL_PENDING = "tool.approval.pending"
APPROVAL_COMPLETED = "tool.approval.completed"
RUN_FAULTED = "kernel.runfaulted"
SESSION_SAVED = "session.saved"
RUN_COMPLETED = "run.completed"
RUN_FAILED = "run.failed"
RUN_ENDS = frozenset((RUN_COMPLETED, RUN_FAILED))
