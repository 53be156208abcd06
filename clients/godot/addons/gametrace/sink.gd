extends RefCounted
## Turns what a game hands over into entries: checks it, leaves out content, and keeps the world's
## entries in order. The blocks hold on to this, so they can outlive the node.

const Encoder := preload("encoder.gd")
const Journal := preload("journal.gd")

const CLASSES := ["inputs", "arguments", "results", "exceptions"]
## The keys of details that hold content, with their classes.
const _CONTENT := {
	"requestContent": "inputs",
	"arguments": "arguments",
	"result": "results",
	"progressMessage": "results",
	"error": "exceptions",
}
const _NAMES := [
	"input_id", "input_type", "call_id", "operation_id", "id", "model", "stop_reason", "timeline"
]
## This leaves room in a line for the envelope.
const _MAX_DETAILS_BYTES := Journal.MAX_LINE_BYTES - 64 * 1024
const _PART_CHARACTERS := 256 * 1024
const _MAX_LABELS := 32

var journal := Journal.new()
var capture := []
## Returns the game's state. It is not valid if the game has given none.
var world := Callable()
var timeline := "main"

## This is not the journal's, so a run or a call never waits for the game's `world`.
var _world_mutex := Mutex.new()


## The values that are not null.
static func known(values: Dictionary) -> Dictionary:
	var kept := {}
	for key in values:
		if typeof(values[key]) != TYPE_NIL:
			kept[key] = values[key]
	return kept


## The options that are `allowed`, each in the type that it is stored in. The rest get a warning.
func checked(options: Dictionary, allowed: Array) -> Dictionary:
	var kept := {}
	for given in options:
		var key := str(given)
		var value: Variant = options[given]
		if key not in allowed:
			journal.warn("There is no option `%s` here, only %s." % [key, ", ".join(allowed)])
		elif key in _NAMES or key == "session" or key == "actor":
			kept[key] = id(key, value) if key.ends_with("_id") else name(key, value)
		elif key == "tick" or key.ends_with("_tokens"):
			kept[key] = whole(key, value)
		else:
			kept[key] = value
	return known(kept)


## One short line of text, or null. Longer text may be content, and is left out.
func name(argument: String, value: Variant) -> Variant:
	if typeof(value) == TYPE_STRING or typeof(value) == TYPE_STRING_NAME:
		var text := str(value)
		var longest := 200 if " " in text else 1024
		if text.length() <= longest and "\n" not in text and text.strip_edges():
			return text
	elif _is_whole(value):
		return str(int(value))
	return leave_out(argument, value, "one line of up to 200 characters")


## As `name`, but other text gives way to its digest, so that ids stay apart.
func id(argument: String, value: Variant) -> Variant:
	var text: Variant = name(argument, value)
	return value.sha256_text().left(32) if text == null and typeof(value) == TYPE_STRING else text


## An integer, or null. Godot's JSON parser gives every integer as a float.
func whole(argument: String, value: Variant) -> Variant:
	if _is_whole(value) and (value >= 0 or argument == "tick"):
		return int(value)
	return leave_out(argument, value, "a whole number")


func number(argument: String, value: Variant) -> Variant:
	if typeof(value) == TYPE_INT or (typeof(value) == TYPE_FLOAT and is_finite(value)):
		return value
	return leave_out(argument, value, "a finite number")


func labels(given: Variant) -> Variant:
	if typeof(given) != TYPE_DICTIONARY or given.size() > _MAX_LABELS:
		return leave_out("labels", given, "a dictionary of up to %d" % _MAX_LABELS)
	var kept := {}
	for key in given:
		var value: Variant = given[key]
		if typeof(value) != TYPE_BOOL:
			value = (
				number("labels", value) if typeof(value) <= TYPE_FLOAT else name("labels", value)
			)
		if value != null and name("labels", key):
			kept[name("labels", key)] = value
	return kept if kept else null


## Warns of a value that is not stored, without showing it, and returns null.
func leave_out(argument: String, value: Variant, expected: String) -> Variant:
	if typeof(value) != TYPE_NIL:
		var type := type_string(typeof(value))
		journal.warn("The %s given for `%s` was left out. Pass %s." % [type, argument, expected])
	return null


## The two parts of the envelope that `Journal.entry` takes.
func origin(who: Dictionary, span := {}) -> Array:
	return [Journal.envelope(known(who)), Journal.envelope(known(span)) if span else ""]


## Writes an entry without the content that is not to be captured.
func write(kind: String, details: Dictionary, from: Array) -> void:
	if not journal.is_open():
		return
	var kept := {}
	kept.merge(details)
	for key: String in _CONTENT:
		if key in kept and _CONTENT[key] not in capture:
			kept.erase(key)
	var encoder := Encoder.new()
	var text := encoder.encode(kept)
	if encoder.lost:
		journal.warn("A marker stands for %s in %s, which JSON cannot hold." % [encoder.lost, kind])
	if _is_over(text, _MAX_DETAILS_BYTES):
		journal.warn("An entry of %s was over 10 MiB, so markers stand for its large parts." % kind)
		for key in kept:
			var part := Encoder.new().encode(kept[key])
			if _is_over(part, 64 * 1024):
				kept[key] = {"truncated": true, "originalCharacters": part.length()}
		text = Encoder.new().encode(kept)
		text = '{"truncated":true}' if _is_over(text, _MAX_DETAILS_BYTES) else text
	journal.append([Journal.entry(kind, text, from)])


func score(title: Variant, value: Variant, from: Array) -> void:
	var amount: Variant = int(value) if typeof(value) == TYPE_BOOL else number("value", value)
	if amount == null or name("name", title) == null:
		journal.warn("A score needs a name and a finite number, so one was left out.")
	else:
		write("score.recorded", {"name": name("name", title), "value": amount}, from)


## `change` has the type and the payload, and the tool call if there is one. Returns its id.
func mutate(change: Dictionary, given: Dictionary, who: Dictionary, parent: Dictionary) -> String:
	var operation_id: String = given.get("operation_id", journal.new_id(8))
	if not journal.is_open():
		return operation_id
	var details := {"operationId": operation_id, "status": "committed"}
	details.merge(known({"generatedId": null if "operation_id" in given else true}))
	details.merge(change)
	details.type = name("type", change.type)
	var encoder := Encoder.new()
	var text := encoder.encode(details)
	if encoder.lost or _is_over(text, _MAX_DETAILS_BYTES):
		var reason := encoder.lost if encoder.lost else "over 10 MiB"
		journal.warn("A mutation cannot be replayed, since its payload holds %s." % reason)
		details.erase("payload")
		details.payloadOmitted = true
		text = Encoder.new().encode(details)
	var span := {
		"traceId": parent.traceId if parent else journal.new_id(16),
		"spanId": journal.new_id(8),
		"parentSpanId": parent.get("spanId"),
	}
	who = who.duplicate()
	who.tick = given.get("tick", who.tick)
	var from := origin(who, span)

	_world_mutex.lock()
	if not journal.append([Journal.entry("world.mutation", text, from)], world.is_valid()):
		text = text.left(-1) + ',"snapshotFollows":true}'
		journal.append([Journal.entry("world.mutation", text, from)])
	_world_mutex.unlock()
	return operation_id


## Records the whole state, from which the game starts anew.
func snapshot(reason: String, given: Dictionary) -> void:
	_world_mutex.lock()
	timeline = given.get("timeline", timeline)
	if journal.is_open():
		var from := origin({"timelineId": timeline, "tick": given.get("tick")})
		var entries := _with_state("world.snapshot", {"reason": reason}, _state(given), from)
		journal.append(entries, false, true)
	_world_mutex.unlock()


## Returns the world hash, or "" if the state cannot be recorded.
func checkpoint(given: Dictionary) -> String:
	_world_mutex.lock()
	var state: Variant = _state(given)
	var encoder := Encoder.new(true)
	var digest := encoder.encode(state).sha256_text()
	var is_whole := typeof(state) != TYPE_NIL and not encoder.lost
	var from := origin({"timelineId": timeline, "tick": given.get("tick")})
	var entries := [Journal.entry("world.checkpoint", '{"hash":"%s"}' % digest, from)]
	if not is_whole or is_same(given.get("keep_state"), true):
		entries = _with_state("world.checkpoint", {"hash": digest}, state, from)
	if not journal.append(entries, is_whole and world.is_valid()):
		# Only here is the world known to hold no change that is still to be reported.
		var first := _with_state("world.snapshot", {"reason": "rotation"}, state, from)
		journal.append(first + entries, false, true)
	_world_mutex.unlock()
	return digest if is_whole else ""


## If the game's `world` has a script error, only this function stops, and no lock stays held.
func _state(given: Dictionary) -> Variant:
	return given.state if "state" in given else world.call() if world.is_valid() else null


## The entries that store a state: one, or its parts and one. A state with a marker in it would
## replay as something that the game never had, so a note takes its place.
func _with_state(kind: String, details: Dictionary, state: Variant, from: Array) -> Array:
	var encoder := Encoder.new()
	var start := Encoder.new().encode(details).left(-1)
	var text := start + ',"state":' + encoder.encode(state) + "}"
	if encoder.lost or typeof(state) == TYPE_NIL:
		var reason := "holds " + encoder.lost if encoder.lost else "was not given"
		var message := "A %s is missing, since the world's state %s." % [kind, reason]
		journal.warn(message)
		var note := {"message": message, "hole": details.get("reason") in ["start", "load"]}
		return [Journal.entry("recording.note", Encoder.new().encode(note))]
	if not _is_over(text, _MAX_DETAILS_BYTES):
		return [Journal.entry(kind, text, from)]
	var entries := []
	for at in range(0, text.length(), _PART_CHARACTERS):
		var part := {"part": entries.size() + 1, "text": text.substr(at, _PART_CHARACTERS)}
		entries.append(Journal.entry("recording.part", Encoder.new().encode(part)))
	return entries + [Journal.entry(kind, start + ',"parts":%d}' % entries.size(), from)]


## Past 2^53, a float no longer says which integer it was.
static func _is_whole(value: Variant) -> bool:
	if typeof(value) == TYPE_FLOAT:
		return absf(value) < 1 << 53 and value == floorf(value)
	return typeof(value) == TYPE_INT


static func _is_over(text: String, bytes: int) -> bool:
	return 4 * text.length() > bytes and text.to_utf8_buffer().size() > bytes
