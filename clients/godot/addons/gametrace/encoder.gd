extends RefCounted
## Godot's values as strict JSON. `JSON.stringify` will not do: it rounds numbers, loses NaN, and
## writes some text in ways that are not JSON. Use one encoder for one value.

const Decimal := preload("decimal.gd")

const _MAX_DEPTH := 200
## Containers that share their parts, or lead back to each other, could otherwise take for ever.
const _MAX_CONTAINERS := 2_000_000
const _COST_OF_A_LOSS := 10_000
const _ESCAPES := {8: "\\b", 9: "\\t", 10: "\\n", 12: "\\f", 13: "\\r"}
## These become objects with these fields. The report's map looks for `x` and `y`.
const _FIELDS := {
	TYPE_VECTOR2: ["x", "y"],
	TYPE_VECTOR2I: ["x", "y"],
	TYPE_VECTOR3: ["x", "y", "z"],
	TYPE_VECTOR3I: ["x", "y", "z"],
	TYPE_VECTOR4: ["x", "y", "z", "w"],
	TYPE_VECTOR4I: ["x", "y", "z", "w"],
	TYPE_QUATERNION: ["x", "y", "z", "w"],
	TYPE_COLOR: ["r", "g", "b", "a"],
	TYPE_RECT2: ["position", "size"],
	TYPE_RECT2I: ["position", "size"],
	TYPE_AABB: ["position", "size"],
}

static var _unprintable := RegEx.create_from_string("[\\x00-\\x1f\\x{d800}-\\x{dfff}]")

## What the first part that JSON cannot hold was. Each such part becomes {"unrecordable": WHAT}.
var lost := ""

var _is_canonical: bool
var _ancestors := []
## The same few keys recur all through a world, so each is quoted once.
var _quoted := {}
var _containers_left := _MAX_CONTAINERS


## The canonical form is the one that the world hash is taken of.
func _init(is_canonical := false) -> void:
	_is_canonical = is_canonical


static func quote(text: String) -> String:
	text = text.replace("\\", "\\\\").replace('"', '\\"')
	var found := _unprintable.search(text)
	while found:
		var code := text.unicode_at(found.get_start())
		text = text.replace(found.get_string(), _ESCAPES.get(code, "\\u%04x" % code))
		found = _unprintable.search(text, found.get_start() + 1)
	return '"' + text + '"'


func encode(value: Variant) -> String:
	var type := typeof(value)
	if type == TYPE_STRING or type == TYPE_STRING_NAME or type == TYPE_NODE_PATH:
		return quote(str(value))
	if type == TYPE_INT or type == TYPE_BOOL:
		return str(value)
	if type == TYPE_FLOAT:
		return _number(value)
	if type == TYPE_NIL:
		return "null"
	# All the types from TYPE_DICTIONARY on are containers.
	return _container(value) if type >= TYPE_DICTIONARY else _engine_value(value)


func _number(number: float) -> String:
	if is_nan(number):
		return '{"$float":"NaN"}'
	if is_inf(number):
		return '{"$float":"Infinity"}' if number > 0 else '{"$float":"-Infinity"}'
	var digits := Decimal.shortest(number)
	if _is_canonical:
		return "-" + digits if number < 0 else digits
	var is_negative := number < 0 or (number == 0 and atan2(number, -1) < 0)
	return ("-" if is_negative else "") + digits + ("" if "." in digits else ".0")


func _container(value: Variant) -> String:
	for ancestor in _ancestors:
		if is_same(ancestor, value):
			return _lose("a container that holds itself")
	_containers_left -= 1
	if _ancestors.size() >= _MAX_DEPTH or _containers_left < 0:
		return _lose("a container that is too deep or too large")
	_ancestors.append(value)
	var is_object := typeof(value) == TYPE_DICTIONARY
	var parts := PackedStringArray()
	if is_object:
		var items := _by_name(value)
		var names := items.keys()
		if _is_canonical:
			names.sort()  # Godot compares text by code point.
		for name: String in names:
			var is_tag := names.size() == 1 and name != "float" and name.lstrip("$") == "float"
			if name not in _quoted:
				_quoted[name] = quote(name) + ":"
			parts.append(
				(quote("$" + name) + ":" if is_tag else _quoted[name]) + encode(items[name])
			)
	else:
		for index in value.size():
			parts.append(encode(value[index]))
	_ancestors.pop_back()
	return "{" + ",".join(parts) + "}" if is_object else "[" + ",".join(parts) + "]"


## A key that is not text is named as `str` shows it, such as "7" or "(1, 2)".
func _by_name(dictionary: Dictionary) -> Dictionary:
	var items := {}
	var keys := dictionary.keys()
	var values := dictionary.values()
	for index in keys.size():
		var type := typeof(keys[index])
		var name: String = (
			str(keys[index])
			if type <= TYPE_NODE_PATH
			else _lose("a key of type " + type_string(type))
		)
		while name in items:
			_lose("two keys with the same text")
			name += " %d" % index
		items[name] = values[index]
	return items


func _engine_value(value: Variant) -> String:
	var type := typeof(value)
	if type in _FIELDS:
		var parts := PackedStringArray()
		for field: String in _FIELDS[type]:
			parts.append('"' + field + '":' + encode(value[field]))
		if _is_canonical:
			parts.sort()
		return "{" + ",".join(parts) + "}"
	var plain: Variant
	# Axes are bare numbers, since the map would take vectors for places.
	match type:
		TYPE_TRANSFORM2D:
			plain = {"position": value.origin, "basis": _flat(value, 2)}
		TYPE_TRANSFORM3D:
			plain = {"position": value.origin, "basis": value.basis}
		TYPE_BASIS, TYPE_PROJECTION:
			plain = _flat(value, 3 if type == TYPE_BASIS else 4)
		TYPE_PLANE:
			plain = [value.x, value.y, value.z, value.d]
		TYPE_OBJECT:
			if is_instance_valid(value):
				return _lose(value.get_class())
			return "null" if is_same(value, instance_from_id(0)) else _lose("a freed object")
		_:
			return _lose(type_string(type))
	return encode(plain)


static func _flat(matrix: Variant, size: int) -> Array:
	var numbers := []
	for column in size:
		for row in size:
			numbers.append(matrix[column][row])
	return numbers


func _lose(what: String) -> String:
	lost = lost if lost else what
	_containers_left -= _COST_OF_A_LOSS
	return '{"unrecordable":%s}' % quote(what)
