extends SceneTree
## The addon's test program, with the commands that play.py describes.

const Encoder := preload("res://addons/gametrace/encoder.gd")
const Recorder := preload("res://addons/gametrace/gametrace.gd")
const ACTORS := ["smith", "bard", "guard"]

var trace := Recorder.new()


func _initialize() -> void:
	root.add_child(trace)
	await process_frame
	var arguments := Array(OS.get_cmdline_user_args())
	await callv(arguments.pop_front(), arguments)
	quit()


func game(path: String, max_file_bytes := "0") -> void:
	var state := {
		"player": {"id": 76561198000000001, "name": 'Zoë "🐉"\n', "gold": 100, "bag": []},
		"smith": {"gold": 0, "mood": 0.0},
		"bard": {"gold": 0, "mood": 0.0},
		"guard": {"gold": 0, "mood": 0.0},
		"weather": "clear",
	}
	var options := {
		"world": func(): return state,
		"service": "scripted-game",
		"capture": "all",
		"labels": {"player": "p-42", "seed": 7},
		"max_file_bytes": int(max_file_bytes),
	}
	trace.open(path, options)
	for number in 12:
		turn(state, number)
		if number % 4 == 3:
			trace.checkpoint({"tick": 100 + number})
	state.weather = "rain"
	trace.mutate("json.merge", {"weather": "rain"}, {"actor": "sky", "tick": 112})
	trace.score("gold_left", state.player.gold, {"session": "save-1", "tick": 112})
	trace.checkpoint({"tick": 112, "keep_state": true})
	trace.close()


func turn(state: Dictionary, number: int) -> void:
	var actor: String = ACTORS[number % 3]
	var about := {"input_id": "in-%d" % number, "tick": 100 + number, "labels": {"prompt": "v2"}}
	var run := trace.run("save-1", actor, about)
	var messages := [{"role": "user", "content": "Offer %d?" % number}]
	var request := run.model_call("openai", "gpt-5", {"messages": messages})
	if number == 5:
		request.fail("Timeout")
		run.fail("Timeout")
		return
	request.first_token()
	var reply := {
		"input_tokens": 100 + number,
		"cache_read_tokens": 64,
		"output_tokens": 20,
		"cost": 0.125,
		"result": "Deal %d." % number,
		"requested_tools": ["sell"],
	}
	request.end(reply)
	var sale := run.tool_call(
		"sell", {"call_id": "call-%d" % number, "arguments": {"price": number}}
	)
	if number == 7:
		sale.fail("RuleRejected")
	else:
		state.player.gold -= number
		state[actor].gold += number
		state[actor].mood = number / 7.0
		state.player.bag.append("item-%d" % number)
		var patch := [
			{"op": "replace", "path": "/player/gold", "value": state.player.gold},
			{"op": "replace", "path": "/%s/gold" % actor, "value": state[actor].gold},
			{"op": "replace", "path": "/%s/mood" % actor, "value": state[actor].mood},
			{"op": "add", "path": "/player/bag/-", "value": state.player.bag[-1]},
		]
		sale.mutate("json.patch", patch, {"operation_id": "sale-%d" % number})
		sale.end("sold")
	run.event("quest.offered", {"quest": number})
	run.score("polite", number % 2)
	run.end()


func mishaps(path: String, capture: String) -> void:
	var bag := []
	trace.open(path, {"capture": capture, "max_file_bytes": 6000, "world": func(): return bag})
	var run := trace.run("s", "cut")
	var request := run.model_call("openai", "gpt-5")
	request.first_token()
	request.fail("Cut", null, {"result": ""})
	run.end()
	run = trace.run("s", "partial")
	run.model_call("openai", "gpt-5").fail("PRIVATE words", null, {"result": "PRIVATE half"})
	run.tool_call("sell").fail("PRIVATE。", "why")
	run.event("seen", {"quest": 1, "arguments": "PRIVATE", "result": "PRIVATE", "error": "PRIVATE"})
	run.fail("PRIVATE words")
	for first in range(0, 60, 3):
		bag.append_array(range(first, first + 3))
		for item in range(first, first + 3):
			trace.mutate("json.patch", [{"op": "add", "path": "/-", "value": item}])
		if first % 12 == 9:
			trace.checkpoint()


func values(source: String, target: String) -> void:
	var out := FileAccess.open(target, FileAccess.WRITE)
	for line in FileAccess.get_file_as_string(source).split("\n", false):
		var tokens := Array(line.strip_edges().split(" "))
		tokens.reverse()
		var value: Variant = from_tokens(tokens)
		var digest := Encoder.new(true).encode(value).sha256_text()
		out.store_string(Encoder.new().encode(value) + "\t" + digest + "\n")


func from_tokens(tokens: Array) -> Variant:
	var token: String = tokens.pop_back()
	var rest := token.substr(1)
	var value: Variant = {"t": true, "f": false, "s": "", "l": [], "o": {}}.get(token[0])
	match token[0]:
		"i":
			value = rest.to_int()
		"d":
			var bytes := rest.hex_decode()
			bytes.reverse()
			value = bytes.decode_double(0)
		"s":
			for point in rest.split(",", false):
				value += char(point.hex_to_int())
		"l":
			for _item in int(rest):
				value.append(from_tokens(tokens))
		"o":
			for _item in int(rest):
				var key: String = from_tokens(tokens)
				value[key] = from_tokens(tokens)
	return value


func wait(path: String) -> void:
	trace.open(path)
	trace.run("s", "bard").end()
	var run := trace.run("s", "smith")
	var forge := run.tool_call("forge")
	print("ready")
	while not FileAccess.file_exists(path + ".go"):
		await create_timer(0.02).timeout
	forge.end()
	run.end()


func calls(path: String, count: String) -> void:
	trace.open(path)
	var run := trace.run("s", "smith")
	var began := 0
	for _round in 2:  # The first round is the warm-up.
		began = Time.get_ticks_usec()
		for _call in int(count):
			run.tool_call("forge").end()
	print(float(Time.get_ticks_usec() - began) / int(count))
	run.end()
