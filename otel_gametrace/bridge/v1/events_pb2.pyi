# Generated from proto/ by scripts/generate-proto.sh. Do not edit.
# ruff: noqa
# fmt: off
# mypy: disable-error-code="type-arg"
from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecordRequest(_message.Message):
    __slots__ = ("batch_id", "events")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    batch_id: str
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, batch_id: _Optional[str] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...

class RecordResponse(_message.Message):
    __slots__ = ("recording_id", "sequence", "hash", "duplicate")
    RECORDING_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    recording_id: str
    sequence: int
    hash: str
    duplicate: bool
    def __init__(self, recording_id: _Optional[str] = ..., sequence: _Optional[int] = ..., hash: _Optional[str] = ..., duplicate: bool = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("session_id", "actor_id", "input_id", "timeline_id", "tick", "calendar_json", "operational_timestamp", "run_started", "run_ended", "model_call_started", "first_token", "model_call_ended", "tool_started", "tool_ended", "mutation", "snapshot", "checkpoint", "custom", "score")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    ACTOR_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_ID_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_ID_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    CALENDAR_JSON_FIELD_NUMBER: _ClassVar[int]
    OPERATIONAL_TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    RUN_STARTED_FIELD_NUMBER: _ClassVar[int]
    RUN_ENDED_FIELD_NUMBER: _ClassVar[int]
    MODEL_CALL_STARTED_FIELD_NUMBER: _ClassVar[int]
    FIRST_TOKEN_FIELD_NUMBER: _ClassVar[int]
    MODEL_CALL_ENDED_FIELD_NUMBER: _ClassVar[int]
    TOOL_STARTED_FIELD_NUMBER: _ClassVar[int]
    TOOL_ENDED_FIELD_NUMBER: _ClassVar[int]
    MUTATION_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    actor_id: str
    input_id: str
    timeline_id: str
    tick: int
    calendar_json: str
    operational_timestamp: str
    run_started: RunStarted
    run_ended: RunEnded
    model_call_started: ModelCallStarted
    first_token: FirstToken
    model_call_ended: ModelCallEnded
    tool_started: ToolStarted
    tool_ended: ToolEnded
    mutation: Mutation
    snapshot: Snapshot
    checkpoint: Checkpoint
    custom: Custom
    score: Score
    def __init__(self, session_id: _Optional[str] = ..., actor_id: _Optional[str] = ..., input_id: _Optional[str] = ..., timeline_id: _Optional[str] = ..., tick: _Optional[int] = ..., calendar_json: _Optional[str] = ..., operational_timestamp: _Optional[str] = ..., run_started: _Optional[_Union[RunStarted, _Mapping]] = ..., run_ended: _Optional[_Union[RunEnded, _Mapping]] = ..., model_call_started: _Optional[_Union[ModelCallStarted, _Mapping]] = ..., first_token: _Optional[_Union[FirstToken, _Mapping]] = ..., model_call_ended: _Optional[_Union[ModelCallEnded, _Mapping]] = ..., tool_started: _Optional[_Union[ToolStarted, _Mapping]] = ..., tool_ended: _Optional[_Union[ToolEnded, _Mapping]] = ..., mutation: _Optional[_Union[Mutation, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., custom: _Optional[_Union[Custom, _Mapping]] = ..., score: _Optional[_Union[Score, _Mapping]] = ...) -> None: ...

class RunStarted(_message.Message):
    __slots__ = ("input_type", "input", "input_json", "labels", "labels_json")
    INPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LABELS_JSON_FIELD_NUMBER: _ClassVar[int]
    input_type: str
    input: _struct_pb2.Value
    input_json: str
    labels: _struct_pb2.Value
    labels_json: str
    def __init__(self, input_type: _Optional[str] = ..., input: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., input_json: _Optional[str] = ..., labels: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., labels_json: _Optional[str] = ...) -> None: ...

class RunEnded(_message.Message):
    __slots__ = ("failure",)
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    failure: Failure
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("type", "message")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    type: str
    message: str
    def __init__(self, type: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class ModelCallStarted(_message.Message):
    __slots__ = ("turn", "provider", "model", "messages", "messages_json")
    TURN_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_JSON_FIELD_NUMBER: _ClassVar[int]
    turn: int
    provider: str
    model: str
    messages: _struct_pb2.Value
    messages_json: str
    def __init__(self, turn: _Optional[int] = ..., provider: _Optional[str] = ..., model: _Optional[str] = ..., messages: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., messages_json: _Optional[str] = ...) -> None: ...

class FirstToken(_message.Message):
    __slots__ = ("turn",)
    TURN_FIELD_NUMBER: _ClassVar[int]
    turn: int
    def __init__(self, turn: _Optional[int] = ...) -> None: ...

class ModelCallEnded(_message.Message):
    __slots__ = ("turn", "usage", "response_model", "stop_reason", "failure", "result", "result_json", "requested_tools")
    TURN_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_MODEL_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    turn: int
    usage: Usage
    response_model: str
    stop_reason: str
    failure: Failure
    result: _struct_pb2.Value
    result_json: str
    requested_tools: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, turn: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., response_model: _Optional[str] = ..., stop_reason: _Optional[str] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., result: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., result_json: _Optional[str] = ..., requested_tools: _Optional[_Iterable[str]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "cost")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REASONING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost: float
    def __init__(self, input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., reasoning_tokens: _Optional[int] = ..., cost: _Optional[float] = ...) -> None: ...

class ToolStarted(_message.Message):
    __slots__ = ("tool", "tool_call_id", "arguments", "arguments_json")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    tool: str
    tool_call_id: str
    arguments: _struct_pb2.Value
    arguments_json: str
    def __init__(self, tool: _Optional[str] = ..., tool_call_id: _Optional[str] = ..., arguments: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., arguments_json: _Optional[str] = ...) -> None: ...

class ToolEnded(_message.Message):
    __slots__ = ("tool", "tool_call_id", "failure", "result", "result_json")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    tool: str
    tool_call_id: str
    failure: Failure
    result: _struct_pb2.Value
    result_json: str
    def __init__(self, tool: _Optional[str] = ..., tool_call_id: _Optional[str] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., result: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., result_json: _Optional[str] = ...) -> None: ...

class Mutation(_message.Message):
    __slots__ = ("operation_id", "type", "payload", "payload_json", "status", "tool", "tool_call_id")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_JSON_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    type: str
    payload: _struct_pb2.Value
    payload_json: str
    status: str
    tool: str
    tool_call_id: str
    def __init__(self, operation_id: _Optional[str] = ..., type: _Optional[str] = ..., payload: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., payload_json: _Optional[str] = ..., status: _Optional[str] = ..., tool: _Optional[str] = ..., tool_call_id: _Optional[str] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("state", "state_json")
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_JSON_FIELD_NUMBER: _ClassVar[int]
    state: _struct_pb2.Value
    state_json: str
    def __init__(self, state: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., state_json: _Optional[str] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("hash", "state", "state_json")
    HASH_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_JSON_FIELD_NUMBER: _ClassVar[int]
    hash: str
    state: _struct_pb2.Value
    state_json: str
    def __init__(self, hash: _Optional[str] = ..., state: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., state_json: _Optional[str] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("name", "value", "value_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _struct_pb2.Value
    value_json: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., value_json: _Optional[str] = ...) -> None: ...

class Custom(_message.Message):
    __slots__ = ("kind", "details", "details_json")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    DETAILS_JSON_FIELD_NUMBER: _ClassVar[int]
    kind: str
    details: _struct_pb2.Value
    details_json: str
    def __init__(self, kind: _Optional[str] = ..., details: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., details_json: _Optional[str] = ...) -> None: ...
