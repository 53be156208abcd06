extends Node2D
## Two traders walk from stall to stall, each asking a stand-in for a model where to go next.
##
## The record is user://market.jsonl, or the path after `--` on the command line. Without a window,
## the game quits after its last turn.

const TURNS := 6
const STALLS := {"forge": Vector2(250, 200), "well": Vector2(600, 480), "inn": Vector2(900, 220)}

var world := {"smith": {"position": Vector2(100, 500)}, "bard": {"position": Vector2(1000, 500)}}
var said := {}


func _ready() -> void:
	var arguments := OS.get_cmdline_user_args()
	var path := arguments[0] if arguments else "user://market.jsonl"
	Trace.open(path, {"capture": "all", "world": func(): return world})
	for tick in TURNS:
		take_turn("bard", tick)  # The two think at the same time.
		await take_turn("smith", tick)
		Trace.checkpoint({"tick": tick})
	if DisplayServer.get_name() == "headless":
		get_tree().quit()


func take_turn(actor: String, tick: int) -> void:
	var run := Trace.run("market", actor, {"tick": tick})
	var messages := [{"role": "user", "content": "Where will you go, %s?" % actor}]
	var request := run.model_call("stand-in", "wanderer", {"messages": messages})
	await get_tree().create_timer(0.6).timeout  # A real game awaits an HTTPRequest here.
	var stall: String = STALLS.keys()[(tick + actor.length()) % STALLS.size()]
	said[actor] = "To the %s!" % stall
	request.end({"result": said[actor], "input_tokens": 12, "output_tokens": 4, "cost": 0})

	var walk := run.tool_call("walk", {"arguments": {"stall": stall}})
	world[actor].position = STALLS[stall]
	walk.mutate("json.merge", {actor: {"position": STALLS[stall]}})
	walk.end()
	run.end()
	queue_redraw()


func _draw() -> void:
	var font := ThemeDB.fallback_font
	draw_string(font, Vector2(20, 30), "gametrace inspect " + Trace.get_record_path())
	for stall: String in STALLS:
		draw_rect(Rect2(STALLS[stall] - Vector2(60, 60), Vector2(120, 120)), Color.SADDLE_BROWN)
		draw_string(font, STALLS[stall] + Vector2(-54, -40), stall)
	for actor: String in world:
		var place: Vector2 = world[actor].position
		draw_circle(place, 18, Color.GOLD)
		draw_string(font, place + Vector2(-54, 84), "%s: %s" % [actor, said.get(actor, "")])
