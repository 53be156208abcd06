extends RefCounted
## A record's files: whole lines in one chain, from any number of threads. See docs/format.md.
##
## Godot cannot lock a file, so the latest launch takes a record over. While it opens the record it
## holds a folder, PATH.opening, which only one process can make, and gives a write that is under
## way time to land. Before each write, a journal checks that there is no such folder, and then that
## the file has the length that it left. If not, it goes on in a record of its own.

const Encoder := preload("encoder.gd")

const MAX_LINE_BYTES := 10 * 1024 * 1024
## Kept free in each file for its last entry, and counted for the envelope of each other one.
const _ENVELOPE_BYTES := 512
const _HASH_FIELD_BYTES := 75
const _LINE_START := '{"sequence":'
const _LINE_FEED := 10
const _LANDING_MSEC := 250
## A folder that lasts for this long was left by a launch that was killed.
const _OPENING_MSEC := 3000

## The first file of the record.
var path := ""
## Whether the record had entries before this launch.
var is_resumed := false

var _mutex := Mutex.new()
var _crypto := Crypto.new()
var _header := {}
var _max_file_bytes := 0
var _folder: DirAccess
var _file: FileAccess
var _number := 1
var _size := 0
var _room := 0
var _is_fresh := true
var _is_opening := false
var _has_snapshot := false
var _sequence := 0
var _head := ""
var _clock_offset := 0
var _warned := {}


## An entry for `append`. `origin` has the envelope's keys around the time, from `envelope`.
static func entry(kind: String, details := "", origin := ["", ""]) -> Array:
	var rest: String = origin[1] + (',"details":' + details if details else "")
	return [',"kind":' + Encoder.quote(kind) + origin[0], rest]


## Keys of an entry's envelope, as a part of its line.
static func envelope(fields: Dictionary) -> String:
	return "," + Encoder.new().encode(fields).trim_prefix("{").trim_suffix("}")


## Goes on with the record at `first`, or begins one there.
func open(first: String, header: Dictionary, max_file_bytes: int) -> Error:
	path = first
	_max_file_bytes = max_file_bytes
	_header = {"formatVersion": 1, "recordingId": "", "algorithm": "sha256", "lock": false}
	_header.merge(header)
	DirAccess.make_dir_recursive_absolute(path.get_base_dir())
	_folder = DirAccess.open(path.get_base_dir())
	if _folder == null:
		return _stop("the folder of %s cannot be made" % path, ERR_FILE_BAD_PATH)
	_folder.include_hidden = true
	var deadline := Time.get_ticks_msec() + _OPENING_MSEC
	while DirAccess.make_dir_absolute(first + ".opening") == ERR_ALREADY_EXISTS:
		if Time.get_ticks_msec() > deadline:
			break
		OS.delay_msec(10)
	_mutex.lock()
	_is_opening = true
	_start_chain()
	var error := _resume()
	DirAccess.remove_absolute(first + ".opening")
	_is_opening = false
	_mutex.unlock()
	return ERR_FILE_CANT_WRITE if error == OK and _file == null else error


func is_open() -> bool:
	return _file != null


## Writes entries into one file. If that file has no snapshot, `needs_snapshot` refuses them.
func append(entries: Array, needs_snapshot := false, is_snapshot := false) -> bool:
	var bytes := 0
	for each: Array in entries:
		bytes += (each[0] + each[1]).to_utf8_buffer().size() + _ENVELOPE_BYTES
	_mutex.lock()
	if _holds_file() and not _is_fresh and _size + bytes > _room:
		_write_own("recording.rotated", {"nextFile": _number + 1})
		if _file:
			_begin_file(_number + 1)
	var is_refused := _file != null and needs_snapshot and not _has_snapshot
	if not is_refused:
		for each: Array in entries:
			if not _write(each) and _holds_file():
				_write(each)
		_is_fresh = _is_fresh and is_snapshot and not _has_snapshot
		if is_snapshot:
			_has_snapshot = true
			_room = maxi(_room, 2 * bytes)  # A large world must not be all that is written.
	_mutex.unlock()
	return not is_refused


func close() -> void:
	_mutex.lock()
	if _holds_file():
		_write(entry("recording.sealed"))
	_file = null
	_mutex.unlock()


## Random hex digits. They leave the game's own random numbers alone.
func new_id(bytes: int) -> String:
	_mutex.lock()
	var id := _crypto.generate_random_bytes(bytes).hex_encode()
	_mutex.unlock()
	return id


## Says each thing once.
func warn(message: String) -> void:
	_mutex.lock()
	if message not in _warned and _warned.size() < 100:
		_warned[message] = true
		push_warning("gametrace: " + message)
	_mutex.unlock()


func _start_chain() -> void:
	_header.recordingId = new_id(16)
	_sequence = 0
	_head = "0".repeat(64)


func _file_of(number: int) -> String:
	return path if number == 1 else _with_infix(".%04d" % number)


func _with_infix(infix: String) -> String:
	return path.insert(path.get_basename().length(), infix)


## The number of the newest file. Retention may have deleted any of the earlier ones.
func _newest() -> int:
	var newest := 1
	for name in _folder.get_files():
		var digits := name.trim_prefix(path.get_file().get_basename() + ".").get_slice(".", 0)
		var number := digits.to_int() if digits.is_valid_int() and digits.length() < 10 else 0
		if number > newest and _file_of(number).get_file() == name:
			# "save.2026.jsonl" may be a record of its own, and no part of "save.jsonl".
			var file := FileAccess.open(_file_of(number), FileAccess.READ)
			if file == null or _sequence_of(file.get_buffer(40)) != 1:
				newest = number
	return newest


## Opens a file without emptying it. In WRITE mode, Godot may write to a temporary file instead.
func _open_file(number: int) -> bool:
	var name := _file_of(number)
	var mode := FileAccess.READ_WRITE if FileAccess.file_exists(name) else FileAccess.WRITE_READ
	_file = FileAccess.open(name, mode)
	if _file == null:
		_stop("%s cannot be written (%s)" % [name, error_string(FileAccess.get_open_error())])
		return false
	_number = number
	_size = _file.get_length()
	_room = _max_file_bytes - _ENVELOPE_BYTES
	_is_fresh = _size == 0
	_has_snapshot = false
	return true


func _begin_file(number: int) -> void:
	if _open_file(number):
		_size = 0  # If the file is not empty, it is another's.
		_write_own("recording.opened", _header, {"file": number})


## Reads only the first line and the last of the newest file, so that a launch is quick.
func _resume(has_waited := false) -> Error:
	if not _open_file(_newest()):
		return ERR_FILE_CANT_OPEN
	var ends := _ends_of(_file, _size)
	if not has_waited and (_size or _number > 1) and _kind_of(ends.last) != "recording.sealed":
		_file = null
		OS.delay_msec(_LANDING_MSEC)
		return _resume(true)
	var torn: PackedByteArray = ends.torn
	var is_empty: bool = ends.last.is_empty()
	var lacks_line_feed: bool = ends.lacks_line_feed
	if is_empty and not _LINE_START.begins_with(_start_of(torn, _LINE_START.length())):
		return _stop("%s is not a gametrace record" % path, ERR_FILE_UNRECOGNIZED)
	if is_empty and _number > 1:  # The last writer stopped before this file had its first line.
		var earlier := FileAccess.open(_file_of(_number - 1), FileAccess.READ)
		ends = _ends_of(earlier, earlier.get_length()) if earlier else ends
	var kind := _kind_of(ends.last)
	is_resumed = not is_empty or _number > 1
	if is_resumed:
		var problem := _adopt(ends.first, ends.last)
		if problem or (is_empty and kind != "recording.rotated"):
			problem = problem if problem else "does not follow from the file before it"
			return _stop("%s %s" % [_file_of(_number), problem], ERR_FILE_UNRECOGNIZED)

	var recovery := {"cleanClose": kind == "recording.sealed" and torn.is_empty()}
	if torn and _is_ours():
		recovery.merge({"tornBytes": torn.size(), "tornFile": _set_aside(torn)})
	if lacks_line_feed and _is_ours():
		_store("\n".to_utf8_buffer())
	if _file and is_empty:
		_write_own("recording.opened", _header, {"file": _number})
	elif _file and kind == "recording.rotated":
		_begin_file(_number + 1)
	if is_resumed or torn:
		_write_own("recording.resumed", _header, recovery)
	return OK


## A file's first line, its last whole one, and the torn bytes after that.
static func _ends_of(file: FileAccess, size: int) -> Dictionary:
	var start := file.get_buffer(mini(size, MAX_LINE_BYTES))
	var wanted := mini(size, 2 * MAX_LINE_BYTES + 2)
	file.seek(size - wanted)
	var bytes := file.get_buffer(wanted)
	var torn := bytes.slice(bytes.rfind(_LINE_FEED) + 1)
	var lacks_line_feed := _hash_of(_trimmed(torn)) != ""
	if lacks_line_feed:
		torn.clear()
	bytes = _trimmed(bytes.slice(0, bytes.size() - torn.size()))
	return {
		"first": _trimmed(start.slice(0, start.find(_LINE_FEED)) if _LINE_FEED in start else start),
		"last": _trimmed(bytes.slice(bytes.rfind(_LINE_FEED) + 1)),
		"torn": torn,
		"lacks_line_feed": lacks_line_feed,
	}


## Takes over the chain that has these lines. Returns what is wrong with it, if anything is.
func _adopt(first: PackedByteArray, last: PackedByteArray) -> String:
	var json := JSON.new()
	var is_json := _sequence_of(first) > 0 and json.parse(first.get_string_from_utf8()) == OK
	var header: Variant = json.data.get("details") if is_json else null
	if not (header is Dictionary and header.get("recordingId") is String):
		return "is not a gametrace record"
	if str(header.get("algorithm")) != "sha256":
		return "has a keyed chain, which this addon cannot continue"
	if not is_same(header.get("formatVersion"), 1.0) or "derivedFrom" in header:
		return "is of a kind that this addon cannot continue"
	if not (_hash_of(first) and _hash_of(last) and _sequence_of(last) > 0):
		return "is damaged; `gametrace verify` says where"
	_header.recordingId = header.recordingId
	_sequence = _sequence_of(last)
	_head = _hash_of(last)
	return ""


## Moves the file's torn end into a file beside it, and returns that one's name.
func _set_aside(torn: PackedByteArray) -> String:
	var name := _file_of(_number)
	var attempt := 1
	while FileAccess.file_exists("%s.torn-%d" % [name, attempt]):
		attempt += 1
	var aside := "%s.torn-%d" % [name, attempt]
	_size -= torn.size()
	if not _save(aside, torn):
		_stop(aside + " cannot be written")
	elif _file.has_method("resize"):
		_file.call("resize", _size)
	else:  # Godot 4.2 cannot shorten a file.
		_file = null
		if _save(name + ".whole", FileAccess.get_file_as_bytes(name).slice(0, _size)):
			DirAccess.rename_absolute(name + ".whole", name)
		_file = FileAccess.open(name, FileAccess.READ_WRITE)
	return aside.get_file()


func _is_ours() -> bool:
	if _file and not _is_opening and _folder.dir_exists(path.get_file() + ".opening"):
		_size = -1  # The file is lost for good.
	return _file != null and _file.get_length() == _size


## Whether there is a file to write to. If another has taken it, a new record is begun.
func _holds_file() -> bool:
	if _file == null or _is_ours():
		return _file != null
	var lost := path
	path = _with_infix("-" + new_id(4))
	warn("%s was taken over or changed by another program. Recording goes on in %s." % [lost, path])
	_start_chain()
	_begin_file(1)
	var message := "This launch lost %s to another writer, and goes on here." % lost.get_file()
	_write_own("recording.note", {"message": message, "hole": true})
	return _file != null


func _write_own(kind: String, details: Dictionary, more := {}) -> void:
	var all := details.duplicate()
	all.merge(more)
	_write(entry(kind, Encoder.new().encode(all)))


func _write(parts: Array) -> bool:
	var line := (
		'%s%d%s,"operationalTimestamp":"%s"%s,"prevHash":"%s"'
		% [_LINE_START, _sequence + 1, parts[0], _now(), parts[1], _head]
	)
	var digest := line.sha256_text()
	var bytes := (line + ',"hash":"' + digest + '"}\n').to_utf8_buffer()
	if not _is_ours():
		return false
	_sequence += 1
	_head = digest
	_store(bytes)
	return true


func _store(bytes: PackedByteArray) -> void:
	_file.seek(_size)
	_file.store_buffer(bytes)
	_file.flush()
	_size += bytes.size()
	if _file.get_length() < _size:  # Nothing else tells of a full disk.
		_stop("a write to %s failed" % _file_of(_number))


func _stop(reason: String, error := FAILED) -> Error:
	_file = null
	warn(reason + ". Nothing more is recorded there. Mend that, or use another path.")
	return error


## The engine's steady clock, set by the wall clock. It is set again after the machine has slept.
func _now() -> String:
	var ticks := Time.get_ticks_usec()
	var offset := int(Time.get_unix_time_from_system() * 1e6) - ticks
	if offset > _clock_offset + 1_000_000:
		_clock_offset = offset
	var micros := ticks + _clock_offset
	var second := Time.get_datetime_string_from_unix_time(floori(micros / 1e6))
	return "%s.%06d000Z" % [second, micros % 1_000_000]


static func _save(name: String, bytes: PackedByteArray) -> bool:
	var file := FileAccess.open(name, FileAccess.WRITE_READ)
	if file:
		file.store_buffer(bytes)
		file.flush()
	return file != null and file.get_length() == bytes.size()


## The hash that a line ends with, or "" if that is not the hash of the line.
static func _hash_of(line: PackedByteArray) -> String:
	if line.size() <= _HASH_FIELD_BYTES:
		return ""
	var context := HashingContext.new()
	context.start(HashingContext.HASH_SHA256)
	context.update(line.slice(0, -_HASH_FIELD_BYTES))
	var digest := context.finish().hex_encode()
	var ending := (',"hash":"%s"}' % digest).to_utf8_buffer()
	return digest if line.slice(-_HASH_FIELD_BYTES) == ending else ""


static func _sequence_of(line: PackedByteArray) -> int:
	var start := _start_of(_trimmed(line), 28)
	return start.get_slice(",", 0).to_int() if start.begins_with(_LINE_START) else 0


static func _kind_of(line: PackedByteArray) -> String:
	return _start_of(line, 80).get_slice('"', 5)


static func _start_of(bytes: PackedByteArray, length: int) -> String:
	return bytes.slice(0, length).get_string_from_ascii()


## The bytes without a byte-order mark before them, or blanks around them.
static func _trimmed(bytes: PackedByteArray) -> PackedByteArray:
	var from := 3 if bytes.slice(0, 3).hex_encode() == "efbbbf" else 0
	var to := bytes.size()
	while from < to and bytes[from] in [9, 10, 13, 32]:
		from += 1
	while from < to and bytes[to - 1] in [9, 10, 13, 32]:
		to -= 1
	return bytes.slice(from, to)
