class_name GameTrace
extends Node
## A flight recorder for a game's agents. It writes a record that the `gametrace` command reads.
##
## Add it to the tree, best as an autoload, and call [method open]. The record is sealed when the
## node leaves the tree, as it does when the game quits. Any thread may record. Whatever cannot be
## recorded gets one warning, and the game goes on.

const Blocks := preload("blocks.gd")
const Sink := preload("sink.gd")

# gdlint: disable=constant-name
const Run := Blocks.Run
const ModelCall := Blocks.ModelCall
const ToolCall := Blocks.ToolCall

var _sink := Sink.new()


func _notification(what: int) -> void:
	# Not when the window is asked to close, since the game may say no.
	if what == NOTIFICATION_EXIT_TREE or what == NOTIFICATION_PREDELETE:
		close()


## Begins a record at `path`, or goes on with the one that is there. A relative path is in user://.
## After an error, the other methods record nothing. The options are:[br]
## `world`: a Callable that returns the game's state. A lambda must read a member variable, since it
## would keep the first value of a local one.[br]
## `capture`: "all", or some of "inputs", "arguments", "results" and "exceptions".[br]
## `labels`: small facts about this launch, such as the player's id.[br]
## `service`: the game's name in a backend. It is the project's name if not given.[br]
## `max_file_bytes`: the size at which the record goes on in another file; 256 MiB if not given.
func open(path: String, options := {}) -> Error:
	close()
	_sink = Sink.new()
	var given := _sink.checked(options, ["world", "capture", "labels", "service", "max_file_bytes"])
	if typeof(given.get("world")) == TYPE_CALLABLE:
		_sink.world = given.world
	else:  # A Dictionary would go on being read after the game has loaded another.
		_sink.leave_out("world", given.get("world"), "a Callable, such as `func(): return world`")
	var capture: Variant = given.get("capture", [])
	var classes := Array(capture if typeof(capture) >= TYPE_ARRAY else str(capture).split(","))
	classes = classes.map(func(each): return str(each).strip_edges())
	if classes.any(func(each): return each != "all" and each not in Sink.CLASSES):
		_sink.journal.warn("`capture` takes all, or some of %s." % ", ".join(Sink.CLASSES))
	_sink.capture = Sink.CLASSES.filter(func(each): return each in classes or "all" in classes)
	var project: Variant = ProjectSettings.get_setting("application/config/name")
	var service: Variant = _sink.name("service", given.get("service", project if project else null))
	var header := {
		"resource":
		{"service.name": service if service else "gametrace", "telemetry.sdk.language": "gdscript"},
		"capture": _sink.capture,
		"redact": false,
		"labels": _sink.labels(given.get("labels")),
	}
	var limit: Variant = _sink.whole("max_file_bytes", given.get("max_file_bytes"))
	var file := ProjectSettings.globalize_path(
		"user://" + path if path.is_relative_path() else path
	)
	var error := _sink.journal.open(file, Sink.known(header), limit if limit else 256 << 20)
	if "world" in given:
		# A restarted game has loaded some state, and may use its operation ids again.
		_sink.snapshot("load" if _sink.journal.is_resumed else "start", {})
	return error


## Seals the record. It takes no checkpoint, since the world may be half gone.
func close() -> void:
	_sink.journal.close()


## The record's first file. It changes if another launch has taken over the one that was opened.
func get_record_path() -> String:
	return _sink.journal.path


## Begins one actor's handling of one input. The options are `input_id`, which is made up if not
## given, `tick`, `labels`, `input_type`, and `input`, which is kept with the class "inputs".
## An actor's runs that share an `input_id` in a session count as attempts at one input.
func run(session: Variant, actor: Variant, options := {}) -> Run:
	var given := _sink.checked(options, ["input_id", "tick", "labels", "input_type", "input"])
	given.merge(
		Sink.known({"session": _sink.id("session", session), "actor": _sink.id("actor", actor)})
	)
	given.merge({"session": "unknown", "actor": "unknown", "input_id": _sink.journal.new_id(8)})
	var block := Run.new(_sink, _who(given), {})
	var keeps_input := "inputs" in _sink.capture
	var details := {
		"type": given.get("input_type"),
		"payload": given.get("input") if keeps_input else null,
		"payloadOmitted": true if "input" in given and not keeps_input else null,
		"labels": _sink.labels(given.get("labels")),
	}
	block._write("input.received", details)
	return block


## Records a change that the game has just made. With the `type` "json.patch" (RFC 6902) or
## "json.merge" (RFC 7386), it replays with no code of the game's. The options are `operation_id`,
## `session`, `actor` and `tick`. A container in `payload` is read as it is now, so `duplicate` one
## that a later step changes.
func mutate(type: Variant, payload: Variant, options := {}) -> void:
	var given := _sink.checked(options, ["operation_id", "session", "actor", "tick"])
	_sink.mutate({"type": type, "payload": payload}, given, _who(given), {})


## Records the whole world, after a save has been loaded or a new game begun. The options are
## `tick`, `timeline`, and `state`, which is the world's if not given.
func snapshot(options := {}) -> void:
	_sink.snapshot("load", _sink.checked(options, ["tick", "timeline", "state"]))


## Records and returns the world's hash, by which a replay finds changes that were not recorded.
## The options are `tick`, `state`, and `keep_state`, which stores the state too.
func checkpoint(options := {}) -> String:
	return _sink.checkpoint(_sink.checked(options, ["tick", "state", "keep_state"]))


## A number or a truth value about no one run. The options are `session`, `actor` and `tick`.
func score(title: Variant, value: Variant, options := {}) -> void:
	var given := _sink.checked(options, ["session", "actor", "tick"])
	_sink.score(title, value, _sink.origin(_who(given)))


func _who(given: Dictionary) -> Dictionary:
	return {
		"sessionId": given.get("session"),
		"actorId": given.get("actor"),
		"inputId": given.get("input_id"),
		"timelineId": _sink.timeline,
		"tick": given.get("tick"),
	}
