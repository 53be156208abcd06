extends RefCounted
## A run, and the model calls and tool calls in it.
##
## Each is an object that the game holds, so it can cross `await` and threads. It is over at its
## first `end` or `fail`. One that gets neither, as after a script error, stays unfinished.

const Sink := preload("sink.gd")


class Block:
	extends RefCounted

	var _sink: Sink
	var _who: Dictionary
	var _span: Dictionary
	var _origin: Array
	var _mutex := Mutex.new()
	var _counts := {}

	func _init(sink: Sink, who: Dictionary, parent: Dictionary) -> void:
		_sink = sink
		_who = who
		_span = {
			"traceId": parent.traceId if parent else sink.journal.new_id(16),
			"spanId": sink.journal.new_id(8),
			"parentSpanId": parent.get("spanId"),
		}
		_origin = sink.origin(who, _span)

	## How often `what` has happened to this block, after it has happened `more` times.
	func _count(what: String, more := 1) -> int:
		_mutex.lock()
		var count: int = _counts.get(what, 0) + more
		_counts[what] = count
		_mutex.unlock()
		return count

	func _write(kind: String, details: Dictionary, more := {}) -> void:
		more.merge(details)
		_sink.write(kind, Sink.known(more), _origin)

	func _end(kind: String, details: Dictionary, more := {}) -> void:
		if _count("end") == 1:
			_write(kind, details, more)

	## Details with the error's type under `key`, and its message. A type that is not one word of
	## ASCII may be content, so it is taken as a part of the message.
	func _failure(key: String, type: Variant, usual: String, message: Variant) -> Dictionary:
		if typeof(type) in [TYPE_STRING, TYPE_STRING_NAME]:
			if RegEx.create_from_string("[^!-~]").search(type):
				message = "%s: %s" % [type, message] if typeof(message) == TYPE_STRING else type
				type = null
		var name: Variant = _sink.name("error_type", type)
		return {key: name if name and name != "Completed" else usual, "error": message}


## One actor's handling of one input.
class Run:
	extends Block

	const _NOT_THE_GAMES := ["recording.", "world.", "kernel.", "run.", "input.received"]

	## The id to open in Jaeger.
	var trace_id: String:
		get:
			return _span.traceId

	## One request to a model. The options are `messages` and `tools`, the request's arrays, and
	## `system`, a prompt that stands apart. They are counted, and kept with the class "inputs".
	func model_call(provider: Variant, model: Variant, options := {}) -> ModelCall:
		var content := _sink.checked(options, ["messages", "tools", "system"])
		var request := {"model": _sink.name("model", model)}
		if typeof(content.get("messages")) in [TYPE_STRING, TYPE_DICTIONARY]:
			content.messages = [content.messages]
		for key in ["messages", "tools"]:
			request[key] = content[key].size() if typeof(content.get(key)) >= TYPE_ARRAY else null
		var block := ModelCall.new(_sink, _who, _span)
		block._turn = {"runId": _span.spanId, "turn": _count("turn")}
		block._names = {
			"provider": _sink.name("provider", provider), "requestedModel": request.model
		}
		var details := {
			"provider": block._names.provider,
			"modelRequest": Sink.known(request),
			"requestContent": content if content else null,
		}
		block._write("model.request.started", details, block._turn.duplicate())
		return block

	## One use of a tool. The options are the model's `call_id`, and `arguments`.
	func tool_call(name: Variant, options := {}) -> ToolCall:
		var given := _sink.checked(options, ["call_id", "arguments"])
		var block := ToolCall.new(_sink, _who, _span)
		block._call = {
			"runId": _span.spanId,
			"turn": _count("turn", 0),
			"tool": _sink.name("name", name),
			"toolCallId": given.get("call_id", "call-%d" % _count("tool")),
		}
		block._write("kernel.toolstarted", block._call, {"arguments": given.get("arguments")})
		return block

	## As the node's `mutate`, in this run's name. The options are `operation_id` and `tick`.
	func mutate(type: Variant, payload: Variant, options := {}) -> void:
		var given := _sink.checked(options, ["operation_id", "tick"])
		_sink.mutate({"type": type, "payload": payload}, given, _who, _span)

	## An entry of the game's own kind, such as "quest.offered". Its details are kept, but
	## `arguments`, `result` and `error` among them only with their classes of content.
	func event(kind: Variant, details := {}) -> void:
		var name: Variant = _sink.name("kind", kind)
		if name == null or _NOT_THE_GAMES.any(func(start): return name.begins_with(start)):
			_sink.journal.warn("An event was left out, since its kind is missing or reserved.")
		else:
			_sink.write(name, details, _origin)

	## How well the run went, as a number or a truth value.
	func score(name: Variant, value: Variant) -> void:
		_sink.score(name, value, _origin)

	func end() -> void:
		_end("run.completed", {"status": "Completed", "succeeded": true}, _totals())

	## Ends it as failed. `message` is kept with the class "exceptions", as in every `fail`.
	func fail(error_type: Variant = "Failed", message: Variant = null) -> void:
		var details := _failure("status", error_type, "Failed", message)
		details.succeeded = false
		_end("run.completed", details, _totals())

	func _totals() -> Dictionary:
		return {"turns": _count("turn", 0), "toolCalls": _count("tool", 0)}


class ModelCall:
	extends Block

	const _TOKENS := {
		"input_tokens": "inputTokens",
		"output_tokens": "outputTokens",
		"cache_read_tokens": "cacheReadTokens",
		"cache_write_tokens": "cacheWriteTokens",
		"reasoning_tokens": "reasoningTokens",
	}
	const _OTHERS := ["cost", "result", "requested_tools", "id", "model", "stop_reason"]

	var _turn: Dictionary
	var _names: Dictionary

	## The reply has begun. Only the first call counts, so it can stand in a streaming loop.
	func first_token() -> void:
		if _count("token") == 1 and _count("end", 0) == 0:
			_write("kernel.messagestarted", _turn, {"streamEvent": "Started"})

	## The options are the reply itself as `result`, the names of its `requested_tools`, its `id`,
	## `model` and `stop_reason`, its `cost`, and the counts above. What is left out is unknown.
	## `input_tokens` includes cached tokens, and `output_tokens` includes reasoning tokens.
	func end(options := {}) -> void:
		_reply(options, {"streamEvent": "Completed"})

	## Ends it as failed. The options are those of `end`, such as the `result` of a broken stream.
	func fail(error_type: Variant = null, message: Variant = null, options := {}) -> void:
		if typeof(options.get("result")) != TYPE_NIL:
			first_token()  # So its usage is unknown, also where the result is not captured.
		var details := _failure("errorType", error_type, "ProviderError", message)
		details.streamEvent = "Failed"
		_reply(options, details)

	func _reply(options: Dictionary, details: Dictionary) -> void:
		var given := _sink.checked(options, _TOKENS.keys() + _OTHERS)
		var tools: Variant = given.get("requested_tools")
		if typeof(tools) >= TYPE_ARRAY:
			tools = Array(tools).map(func(each): return _sink.name("requested_tools", each))
		else:
			tools = _sink.leave_out("requested_tools", tools, "an array of names")
		var reply := {
			"responseModel": given.get("model"),
			"responseId": given.get("id"),
			"stopReason": given.get("stop_reason"),
			"usage": _usage(given) if options.keys().any(_is_usage) else null,
			"requestedTools": tools.filter(func(each): return each != null) if tools else tools,
			"result": given.get("result"),
		}
		details.merge(_turn)
		details.merge(_names)
		_end("kernel.messageended", reply, details)

	func _is_usage(key: Variant) -> bool:
		return str(key) in _TOKENS or str(key) == "cost"

	## An entry counts cached tokens apart. An input count that is smaller than they are did so too.
	func _usage(given: Dictionary) -> Dictionary:
		var usage := {}
		for key: String in _TOKENS:
			usage[_TOKENS[key]] = given.get(key)
		var cached: int = given.get("cache_read_tokens", 0) + given.get("cache_write_tokens", 0)
		if "input_tokens" in given:
			usage.inputTokens -= cached if cached <= usage.inputTokens else 0
			if "output_tokens" in given:
				usage.totalTokens = usage.inputTokens + cached + usage.outputTokens
		var cost: Variant = _sink.number("cost", given.get("cost"))
		usage.cost = Sink.known({"known": cost != null, "total": cost})
		return Sink.known(usage)


class ToolCall:
	extends Block

	var _call: Dictionary
	var _action: Variant = null

	## As the run's `mutate`, in this call's name.
	func mutate(type: Variant, payload: Variant, options := {}) -> void:
		var given := _sink.checked(options, ["operation_id", "tick"])
		var change := {"type": type, "payload": payload}
		change.merge(Sink.known({"tool": _call.tool, "toolCallId": _call.toolCallId}))
		_action = {
			"operationId": _sink.mutate(change, given, _who, _span),
			"status": "committed",
			"dispatch": "executed",
			"duplicateExecutionPrevented": false,
			"recovered": false,
		}

	## `result` is what the tool returned, and is kept with the class "results".
	func end(result: Variant = null) -> void:
		_end("kernel.toolended", _call, {"result": result, "toolError": false, "action": _action})

	## Ends it as failed, with a category such as "InvalidArguments", "RuleRejected" or "Timeout".
	func fail(category: Variant = null, message: Variant = null) -> void:
		var details := _failure("failureCategory", category, "Unspecified", message)
		details.merge({"toolError": true, "action": _action})
		_end("kernel.toolended", _call, details)
