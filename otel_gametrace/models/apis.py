"""The model APIs that we know: their requests, how their streams add up, and what a reply says.

Each API is a subclass of `Reply`. Its `add` builds, from a stream's events, the reply that the API
would have sent without streaming, so that one `facts` reads both.
"""

import re
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from otel_gametrace.models.framing import DONE
from otel_gametrace.models.messages import parsed
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details, amount, count, objects_in, section


class Facts(NamedTuple):
    """What a reply says of itself. The values are as the server sent them, and not yet checked."""

    id: object = None
    model: object = None
    stop_reason: object = None
    # Under the names that `details.usage` takes. The input includes the cached tokens.
    tokens: Details = {}  # noqa: RUF012
    tools: list[Any] | None = None
    cost: float | None = None


class Reply:
    """The reply of an API that we can recognise but not read. All of its facts are unknown."""

    PROVIDER: ClassVar[str | None] = None
    # The category under which the call's tokens are totalled.
    CAUSE: ClassVar[str] = "Assistant"
    # A reply that has none of these keys is not one of this API's.
    KEYS: ClassVar[tuple[str, ...]] = ()
    # The keys under which a reply repeats its request.
    ECHOES: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self.body: Details = {}
        # Whether the model has said why it stopped, and whether the stream's last event has come.
        self.stopped = self.ended = False

    def add(self, event: Any) -> bool:
        """Take an event of the stream. True if it holds something that the model produced."""
        self.stopped = True
        return False

    def result(self) -> Details:
        """What the events so far add up to."""
        result: Details = _joined(self.body)
        return result

    def facts(self, result: Details) -> Facts:
        return Facts()


class OpenAIChat(Reply):
    """Chat completions, and the older completions of plain text."""

    PROVIDER, KEYS = "openai", ("choices",)

    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[object, Details] = {}

    def add(self, event: Any) -> bool:
        if event == DONE:
            self.stopped = self.ended = True
            return False
        produced = False
        pieces = event.pop("choices", None)
        for key, value in event.items():
            if value and key != "obfuscation":
                self.body[key] = value
        for piece in objects_in(pieces):
            choice = self._choices.setdefault(piece.get("index") or 0, {"finish_reason": None})
            delta = piece.pop("delta", None)
            if type(delta) is dict:
                produced = produced or bool(delta.get("content")) or any(map(delta.get, _SAID))
                message = choice.setdefault("message", {"role": "assistant", "content": None})
                if calls := delta.pop("tool_calls", None):
                    _add_tool_calls(message.setdefault("tool_calls", []), calls)
                _extend(message, delta)
            produced = produced or bool(piece.get("text"))
            if not choice.keys() >= piece.keys() or any(piece.values()):
                _extend(choice, piece)
            if piece.get("finish_reason"):
                self.stopped = all(each["finish_reason"] for each in self._choices.values())
        return produced

    def result(self) -> Details:
        choices = _joined([self._choices[index] for index in sorted(self._choices, key=_place)])
        for choice in choices:
            for call in section(choice, "message").get("tool_calls", ()):
                call.pop("index", None)
        result = self.body | {"choices": choices}
        if result.get("object") == "chat.completion.chunk":
            result["object"] = "chat.completion"
        return result

    def facts(self, result: Details) -> Facts:
        choices, tools = objects_in(result.get("choices")), []
        for message in (section(choice, "message") for choice in choices):
            for call in objects_in(message.get("tool_calls")):
                tools.append((section(call, "function") or section(call, "custom")).get("name"))
            if older := section(message, "function_call"):
                tools.append(older.get("name"))
        usage = section(result, "usage") or section(result, "x_groq", "usage")
        reason = choices[0].get("finish_reason") if choices else None
        tokens = _openai_tokens(usage, "prompt", "completion")
        return Facts(result.get("id"), result.get("model"), reason, tokens, tools, _cost(usage))


class OpenAIResponses(Reply):
    PROVIDER, KEYS = "openai", ("output",)
    ECHOES = ("instructions", "tools", "prompt", "metadata", "text", "user")

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[object, Details] = {}

    def add(self, event: Any) -> bool:
        if event == DONE:
            return False
        kind, place = str(event.get("type")).removeprefix("response."), event.get("output_index", 0)
        if response := section(event, "response"):
            self.body = response
            self.stopped = self.ended = kind in ("completed", "incomplete", "failed")
        elif item := section(event, "item"):
            self._items[place] = item
            return bool(item.get("name"))
        elif type(delta := event.get("delta")) is str and kind in _RESPONSE_DELTAS:
            item_type, parts, part_type, key = _RESPONSE_DELTAS[kind]
            target = self._items.setdefault(place, {"type": item_type})
            if parts:
                listed = target[parts] = target.get(parts) or []
                if len(listed) <= (count(event.get(f"{parts}_index")) or 0):
                    listed.append({"type": part_type})
                target = listed[-1]
            _append(target, key, delta)
        return bool(event.get("delta"))

    def result(self) -> Details:
        if self.ended and self.body.get("output"):
            return self.body
        return {"object": "response"} | self.body | {"output": _joined(list(self._items.values()))}

    def facts(self, result: Details) -> Facts:
        status, usage = result.get("status"), section(result, "usage")
        if status in ("queued", "in_progress") and not self._items:
            return Facts(result.get("id"), result.get("model"))  # It goes on in the background.
        reason = section(result, "incomplete_details").get("reason") or status
        tools = [
            item.get("name") or item["type"].removesuffix("_call")
            for item in objects_in(result.get("output"))
            if item.get("type") in _CALLS_FOR_THE_GAME
        ]
        tokens = _openai_tokens(usage, "input", "output")
        reason = None if reason == "in_progress" else reason
        return Facts(result.get("id"), result.get("model"), reason, tokens, tools, _cost(usage))


class Anthropic(Reply):
    PROVIDER, KEYS = "anthropic", ("content",)

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, Details] = {}

    def add(self, event: Any) -> bool:
        if event == DONE:
            return False
        delta = section(event, "delta")
        match event.get("type"):
            case "message_start":
                self.body = section(event, "message")
            case "content_block_start":
                block = self._blocks[event.get("index")] = section(event, "content_block")
                return bool(block.get("name") or block.get("text"))
            case "content_block_delta":
                block = self._blocks.setdefault(event.get("index"), {"type": "text"})
                delta.pop("type", None)
                if citation := delta.pop("citation", None):
                    delta["citations"] = [citation]
                _extend(block, delta)
                return any(delta.values())
            case "message_delta":
                usage = section(self.body, "usage") | known(**section(event, "usage"))
                self.body |= delta | {"usage": usage}
                self.stopped = True
            case "message_stop":
                self.ended = True
        return False

    def result(self) -> Details:
        blocks = _joined(list(self._blocks.values()))
        for block in blocks:
            if arguments := block.pop("partial_json", None):
                block["input"] = parsed(arguments)
        return {"role": "assistant"} | self.body | {"content": blocks}

    def facts(self, result: Details) -> Facts:
        usage = section(result, "usage")
        read, written = map(usage.get, ("cache_read_input_tokens", "cache_creation_input_tokens"))
        tokens = known(
            inputTokens=_sum(usage.get("input_tokens"), read, written),
            outputTokens=usage.get("output_tokens"),
            cacheReadTokens=read,
            cacheWriteTokens=written,
            cacheWriteOneHourTokens=section(usage, "cache_creation").get(
                "ephemeral_1h_input_tokens"
            ),
            reasoningTokens=section(usage, "output_tokens_details").get("thinking_tokens"),
        )
        blocks = objects_in(result.get("content"))
        tools = [block.get("name") for block in blocks if block.get("type") == "tool_use"]
        reason = result.get("stop_reason")
        return Facts(result.get("id"), result.get("model"), reason, tokens, tools, _cost(usage))


class Gemini(Reply):
    PROVIDER, KEYS = "gcp.gemini", ("candidates", "promptFeedback", "usageMetadata")

    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[object, Details] = {}

    def add(self, event: Any) -> bool:
        if event == DONE:
            return False
        produced = False
        for piece in objects_in(event.pop("candidates", None)):
            empty = {"content": {"role": "model", "parts": []}}
            candidate = self._candidates.setdefault(piece.get("index") or 0, empty)
            parts = candidate["content"]["parts"]
            for part in objects_in(section(piece, "content").get("parts")):
                produced = produced or any(it for key, it in part.items() if key != "thought")
                last = parts[-1] if parts else {}
                if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                    _extend(last, part)
                else:
                    parts.append(part)
            candidate |= {key: value for key, value in piece.items() if key != "content"}
        self.body |= event
        reasons = [candidate.get("finishReason") for candidate in self._candidates.values()]
        blocked = section(self.body, "promptFeedback").get("blockReason")
        self.stopped = self.ended = bool(blocked or (reasons and all(reasons)))
        return produced

    def result(self) -> Details:
        return {"candidates": _joined(list(self._candidates.values()))} | self.body

    def facts(self, result: Details) -> Facts:
        usage, candidates = section(result, "usageMetadata"), objects_in(result.get("candidates"))
        prompt = _sum(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
        # Gemini leaves out a count that is 0. The total then shows that nothing is missing.
        said = usage.get("candidatesTokenCount")
        output = _sum(said, thoughts := usage.get("thoughtsTokenCount"))
        if said is None and prompt is not None and (total := count(usage.get("totalTokenCount"))):
            output = total - prompt
        tokens = known(
            inputTokens=prompt,
            outputTokens=output,
            cacheReadTokens=usage.get("cachedContentTokenCount"),
            reasoningTokens=thoughts,
        )
        tools = [
            name
            for candidate in candidates
            for part in objects_in(section(candidate, "content").get("parts"))
            if (name := section(part, "functionCall").get("name"))
        ]
        reason = candidates[0].get("finishReason") if candidates else None
        reason = reason or section(result, "promptFeedback").get("blockReason")
        return Facts(result.get("responseId"), result.get("modelVersion"), reason, tokens, tools)


class Ollama(Reply):
    """Both chat and generate. The `context` of the latter is the prompt and the reply as tokens."""

    PROVIDER, KEYS, ECHOES = "ollama", ("message", "response"), ("context",)

    def add(self, event: Any) -> bool:
        if event == DONE:
            return False
        said = section(event, "message") or event
        produced = any(map(said.get, _SAID))
        _extend(self.body, event)
        self.stopped = self.ended = event.get("done") is True
        return produced

    def facts(self, result: Details) -> Facts:
        tokens = known(
            inputTokens=result.get("prompt_eval_count"),
            outputTokens=result.get("eval_count"),
            cacheReadTokens=result.get("prompt_eval_cached_count"),
        )
        calls = objects_in(section(result, "message").get("tool_calls"))
        tools = [section(call, "function").get("name") for call in calls]
        return Facts(None, result.get("model"), result.get("done_reason"), tokens, tools)


class Embedding(Reply):
    """An embedding uses input tokens only. Gemini does not always say how many."""

    CAUSE = "Embedding"

    def facts(self, result: Details) -> Facts:
        usage = section(result, "usage")
        counts = (
            usage.get("prompt_tokens", usage.get("total_tokens")),
            result.get("prompt_eval_count"),
            section(result, "usageMetadata").get("promptTokenCount"),
        )
        used = next((each for each in counts if each is not None), None)
        tokens = known(inputTokens=used, outputTokens=0)
        return Facts(None, result.get("model"), None, tokens, [], _cost(usage))


class Route(NamedTuple):
    """A request is a model call if its path ends in `path`, and its body has one set of `keys`.

    An empty set says that the path alone is proof. Others, such as /messages, may be a game's own.
    """

    path: re.Pattern[str]
    reply: type[Reply]
    keys: list[set[str]]
    provider: str | None


def _route(path: str, reply: type[Reply], *keys: str, provider: str | None = None) -> Route:
    sets = [set(each.split()) for each in keys]
    return Route(re.compile(path + "/?$"), reply, sets, provider or reply.PROVIDER)


_DEPLOYMENT = "(?:/deployments/(?P<model>[^/]+))?"
_GOOGLE = "/(?:models|tunedModels|endpoints)/(?P<model>[^:]+):"
ROUTES = [
    _route(_DEPLOYMENT + "/chat/completions", OpenAIChat, ""),
    _route(_DEPLOYMENT + "/completions", OpenAIChat, "prompt"),
    _route("/responses", OpenAIResponses, "model input", "model prompt", "model instructions"),
    _route("/v1/responses", OpenAIResponses, "input", "prompt", "model"),
    _route("/messages", Anthropic, "model messages"),
    _route(_GOOGLE + "(?:streamR|r)awPredict", Anthropic, "anthropic_version messages"),
    _route(_GOOGLE + "(?:streamG|g)enerateContent", Gemini, ""),
    _route("/api/chat", Ollama, "model messages"),
    _route("/api/generate", Ollama, "model prompt", "model images"),
    _route("/api/embed(?:dings)?", Embedding, "model input", "model prompt", provider="ollama"),
    _route(_DEPLOYMENT + "/embeddings", Embedding, "input", provider="openai"),
    _route(_GOOGLE + "(?:embedContent|batchEmbedContents)", Embedding, "", provider="gcp.gemini"),
    # These are counted, so that a run that uses them has unknown tokens and not too few.
    _route("/responses/compact", Reply, "model", provider="openai"),
    _route("/v1[a-z0-9]*/interactions", Reply, "model input", "agent input", provider="gcp.gemini"),
    _route(_GOOGLE + "(?:streamR|r)awPredict", Reply, ""),
    _route("/model/(?P<model>.+)/converse(?:-stream)?", Reply, "messages"),
    _route("/model/(?P<model>.+)/invoke(?:-with-response-stream)?", Reply, "messages", "prompt"),
    _route("/v[12]/chat", Reply, "model messages", "model message"),
    _route("/completion", Reply, "prompt"),
]

_MAX_INTERLEAVED_CALLS = 256
# The keys of a delta that hold what the model produced. Its role is not among them.
_SAID = {
    *("content", "response", "refusal", "thinking", "reasoning", "reasoning_content"),
    *("tool_calls", "function_call", "audio", "images"),
}
# The keys whose text comes in pieces. Other text, such as an id, may be repeated in each event.
_PIECES = _SAID | {"text", "arguments", "input", "partial_json", "transcript", "data", "signature"}
# The keys under which Mistral sends now text, and now a list of chunks, in one stream.
_CHUNKED = ("content", "thinking")
# For each kind of delta: the type of its item, the item's list of parts, their type, and the key.
_RESPONSE_DELTAS = {
    "output_text.delta": ("message", "content", "output_text", "text"),
    "refusal.delta": ("message", "content", "refusal", "refusal"),
    "reasoning_text.delta": ("reasoning", "content", "reasoning_text", "text"),
    "reasoning_summary_text.delta": ("reasoning", "summary", "summary_text", "text"),
    "function_call_arguments.delta": ("function_call", "", "", "arguments"),
    "custom_tool_call_input.delta": ("custom_tool_call", "", "", "input"),
}
# The provider runs its other tools, such as a web search, itself.
_CALLS_FOR_THE_GAME = (
    *("function_call", "custom_tool_call", "computer_call"),
    *("local_shell_call", "shell_call", "apply_patch_call"),
)


class _Text(list[str]):
    """Text in pieces, which are joined once. To add each to a string would copy all before it."""


def _append(target: Details, key: str, piece: str) -> None:
    before = target.get(key)
    if type(before) is _Text:
        before.append(piece)
    else:
        target[key] = _Text([before, piece] if type(before) is str else [piece])


def _extend(target: Details, delta: Details) -> None:
    for key, value in delta.items():
        before = target.get(key)
        if key in _CHUNKED and (type(value) in (list, dict) or type(before) is list):
            _add_chunks(target, key, value)
        elif type(value) is str and key in _PIECES:
            _append(target, key, value)
        elif type(value) is dict and type(before) is dict:
            _extend(before, value)
        elif type(value) is list and type(before) is list:
            before += value
        elif value or (before is None and value is not None):
            target[key] = value


def _add_chunks(target: Details, key: str, piece: object) -> None:
    """Neighbours of one type become one chunk, so that no word or credential stays split."""
    for chunk in _chunks(piece):
        chunks = target[key] = _chunks(target.get(key))
        kinds = [each.get("type") for each in objects_in([*chunks[-1:], chunk])]
        if kinds in (["text", "text"], ["thinking", "thinking"]):
            _extend(chunks[-1], chunk)
        else:
            chunks.append(chunk)


def _chunks(value: object) -> list[Any]:
    if type(value) is list:
        return value
    said = _joined(value)
    return [said if type(said) is dict else {"type": "text", "text": said}] if said else []


def _joined(value: Any) -> Any:
    if type(value) is dict:
        return {key: _joined(item) for key, item in value.items()}
    if type(value) is _Text:
        return "".join(value)
    return list(map(_joined, value)) if type(value) is list else value


def _add_tool_calls(calls: list[Details], pieces: object) -> None:
    """Some servers give no index, or the same one to all calls, so a new id also begins a call."""
    for piece in objects_in(pieces):
        index, call_id = piece.get("index"), piece.get("id")
        latest = islice(reversed(calls), _MAX_INTERLEAVED_CALLS)
        call = next((each for each in latest if index in (None, each.get("index"))), None)
        is_named = index is None and not call_id and section(piece, "function").get("name")
        if call is None or is_named or (call_id and call.get("id") not in (None, "", call_id)):
            calls.append(piece)
        else:
            _extend(call, piece)


def _openai_tokens(usage: Details, input: str, output: str) -> Details:
    given, said = count(usage.get(f"{input}_tokens")), count(usage.get(f"{output}_tokens"))
    cache = section(usage, f"{input}_tokens_details")
    # Some servers count reasoning in the total, but not in the output.
    if given is not None and said is not None:
        said = max(said, (count(usage.get("total_tokens")) or 0) - given)
    return known(
        inputTokens=given,
        outputTokens=said,
        cacheReadTokens=cache.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
        cacheWriteTokens=cache.get("cache_write_tokens"),
        reasoningTokens=section(usage, f"{output}_tokens_details").get("reasoning_tokens"),
    )


def _cost(usage: Details) -> float | None:
    """OpenRouter's. If the user brings a provider's key, that provider's bill comes on top."""
    cost = amount(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):
        billed = amount(section(usage, "cost_details").get("upstream_inference_cost"))
        return None if billed is None else cost + billed
    return cost


def _sum(first: object, *others: object) -> int | None:
    """Unknown without the first count. The others may be missing."""
    total = count(first)
    return None if total is None else total + sum(count(each) or 0 for each in others)


def _place(index: object) -> int:
    return count(index) or 0
