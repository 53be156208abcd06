"""Each run as a chat, in the lines of `show`, and each whole prompt. `script/chat.js` shows them.

A prompt is stored as a delta from an earlier one, so the page grows with what was new.
"""

from msgspec import Struct, to_builtins

from otel_gametrace.content.repeats import delta_of
from otel_gametrace.history import story
from otel_gametrace.history.filters import Filter
from otel_gametrace.history.transcript import Reading
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.messages import Message
from otel_gametrace.results import Row
from otel_gametrace.runs.model import Part, Run
from otel_gametrace.viewer.page import Emit, Lines, Table
from otel_gametrace.world.attribution import ALSO_POSSIBLE, names_of

# A run opens as a chat if it has recorded text under one of these labels.
_WORDS = ("input", "told", "said", "thought", "result")


class _ChatLine(Struct, rename="camel", omit_defaults=True):
    """As `story.Line`. `part` is the row of the waterfall that it tells of."""

    label: str
    part: int
    text: str = ""
    note: str | None = None
    role: str | None = None
    # The place in the world that changed, and its values as JSON.
    pointer: str | None = None
    before: str | None = None
    after: str | None = None
    # The number of a model call's whole prompt.
    prompt: int | None = None


class Conversation(Reading):
    def __init__(self, emit: Emit) -> None:
        super().__init__(Filter(), is_eager=True, store=self._store)
        self._index = Table("chat-index", ("part", "line", "hasWords"), emit)
        self._chats, self._prompts = Lines("chats", emit), Lines("prompts", emit)
        self._ids: dict[Part, int] = {}
        # What the run that is being written lacks, and how to capture it.
        self._lacks: dict[str, None] = {}

    def name(self, part: Part, row: int) -> None:
        """Notes which row of the waterfalls a part has."""
        self._ids[part] = row

    def flush(self) -> None:
        for each in (self._prompts, self._chats, self._index):
            each.flush()

    def warn(self, message: str | None, is_lack: bool = True) -> None:
        if is_lack and message is not None:
            self._lacks[message] = None

    def step(self, part: Part, step: Row) -> Row:
        # A call's reply comes after its prompt, and is the last to need the id.
        return step | {"part": self._ids[part] if step["kind"] == "prompt" else self._ids.pop(part)}

    def place(self, key: object, rows: list[Row]) -> None:
        lacks, self._lacks = list(self._lacks), {}
        for row in rows:
            if isinstance(key, Run) and key in self._ids:
                roots = [self._ids.pop(key)]
            else:  # Calls and changes outside any run are roots themselves. A loaded save is not.
                roots = [
                    *dict.fromkeys(it["part"] for it in row.get("steps", [row]) if "part" in it)
                ]
            if roots:
                self._write(row | {"part": roots[0]}, roots, lacks)

    def _write(self, row: Row, roots: list[int], lacks: list[str]) -> None:
        steps = row.get("steps", ())
        prompts = {step["part"]: step["stored"] for step in steps if "stored" in step}
        lines = [_chat_line(line, prompts) for line in story.lines_of(row)]
        has_words = any(line.text and line.label in _WORDS for line in lines)
        has_words |= any(step.get("arguments") is not None for step in steps)
        line = self._chats.add(dump_value({"lines": to_builtins(lines), "lacks": lacks}))
        for root in roots:
            self._index.add((root, line, has_words))

    def _store(self, whole: list[Message], earlier: list[Message], base: int | None) -> int:
        delta = delta_of([*map(_shown, whole)], [*map(_shown, earlier)])
        return self._prompts.add(dump_value(delta if "new" in delta else delta | {"base": base}))


def _shown(message: Message) -> list[str]:
    """Its role, and then the text of each of its parts."""
    return [story.role_of(message), *map(story.part_text, message["parts"])]


def _chat_line(line: story.Line, prompts: dict[int, int]) -> _ChatLine:
    text = story.without_base64(line.text).strip("\r\n")
    shown = _ChatLine(line.label, line.step["part"], text, line.note, line.role)
    if line.field is not None:
        shown.pointer = line.field["pointer"]
        shown.before, shown.after = (_value(line.field, side) for side in ("before", "after"))
    elif line.label == story.MODEL_CALL:
        shown.prompt = prompts.get(shown.part)
    elif line.label == "unsure":
        shown.text = f"or by {names_of(line.step[ALSO_POSSIBLE])}, which ran at the same time"
    return shown


def _value(field: Row, side: str) -> str | None:
    if side not in field:
        return None
    text = dump_value(field[side]).decode()
    return text if len(text) <= story.VALUE_WIDTH else f"{text[: story.VALUE_WIDTH]}…"
