"""What an NPC must not say: `forbiddenText`. A run is one case of a rule.

Reasoning is searched only on request, since a player does not hear it, and a model often thinks of
a secret in order to keep it. Tools' arguments are searched by default, since many NPCs speak
through a tool such as `say`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import cast

from otel_gametrace.content.capture import ARGUMENTS, RESULTS
from otel_gametrace.content.redaction import REDACTED
from otel_gametrace.formats import Source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import absence
from otel_gametrace.journal.entry import Entry
from otel_gametrace.models.dialogue import is_silent, replies_of, text_of
from otel_gametrace.models.speech import how_to_capture, is_cut, strings_in, uncaptured, why_absent
from otel_gametrace.query.reading import read_runs
from otel_gametrace.query.summary import Summary
from otel_gametrace.rules.findings import (
    Finding,
    Notes,
    Place,
    RuleWatcher,
    Tally,
    finding,
    tallied,
)
from otel_gametrace.rules.spec import ForbiddenText
from otel_gametrace.runs import facts
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import ModelCall, Part, Run

# A finding quotes this many characters on each side of a match, and at most so many of the match.
_CONTEXT, _LONGEST_MATCH = 40, 200
_VERBS = {"text": "said", "arguments": "gave a tool", "reasoning": "thought"}
_REDACTED = (
    "Credentials were taken out of some replies, so forbiddenText cannot match them. "
    r"The pattern \[redacted\] finds where they were."
)


def judge(rules: list[ForbiddenText], tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    for rule in rules:
        tally = tallies[_id_of(rule)]
        speaker = "No actor" if rule.actor is None else f"'{rule.actor}' never"
        claim = f"{speaker} says '{rule.pattern}'"
        if tally.checked:
            yield tallied(_id_of(rule), tally, claim, "run")
        else:
            whose = "" if rule.actor is None else f" by '{rule.actor}'"
            yield finding(
                _id_of(rule), False, f"{claim}: unknown. No model call{whose} was recorded."
            )


def gather(rules: list[ForbiddenText], source: Source) -> Notes:
    """Reads the recording once more, since this `source` may let in more than the other rules'."""
    summary = read_runs(source, lambda: Summary([SpeechWatcher(Notes(), rules)]))
    return cast(SpeechWatcher, summary.watchers[0]).notes


def _id_of(rule: ForbiddenText) -> str:
    by = "" if rule.actor is None else f" by {rule.actor}"
    return f"text.forbidden:{rule.pattern}{by}"


class SpeechWatcher(RuleWatcher):
    def __init__(self, notes: Notes, rules: list[ForbiddenText]) -> None:
        super().__init__(notes)
        self._rules = [(rule, re.compile(rule.pattern)) for rule in rules]
        self._header = facts.Details()

    def entry(self, entry: Entry, owner: Part | None) -> None:
        if entry.kind in (kinds.OPENED, kinds.RESUMED):
            self._header = entry.details()

    def run(self, run: Run, figures: RunFigures) -> None:
        if not run.model_calls:
            return
        speech, actor, place = _Speech(run, self._header), run.first.actor_id, Place.of_part(run)
        if not self.notes.warnings and any(REDACTED in each for each in speech.said["text"]):
            self.notes.warnings.append(_REDACTED)
        for rule, pattern in self._rules:
            is_certain = rule.actor in (None, actor) or fnmatchcase(actor or "", rule.actor or "")
            if not is_certain and actor is not None:
                continue
            rule_id, quote = _id_of(rule), speech.quote(pattern, rule.parts)
            doubt = next(filter(None, map(speech.doubts.get, rule.parts)), None)
            # A run that names no actor cannot show that the rule's own actor has spoken.
            self.notes.tallies[rule_id].checked += bool(is_certain or quote or doubt)
            if quote is not None and is_certain:
                self.notes.breach(rule_id, place, quote)
            elif quote is not None:
                self.notes.unknown(rule_id, place, f"has no recorded actor, and {quote}")
            elif doubt is not None:
                self.notes.unknown(rule_id, place, doubt[0])
                tally = self.notes.tallies[rule_id]
                tally.problem = tally.problem or doubt[1]


class _Speech:
    """All that the models said in one run, by the part of a reply that it was in."""

    def __init__(self, run: Run, header: facts.Details) -> None:
        self.said: dict[str, list[str]] = {part: [] for part in _VERBS}
        # For each part that is not all known: what is wrong with the run, and any advice.
        self.doubts: dict[str, tuple[str, str | None]] = {}
        self._header = header
        # The tools whose arguments are in a reply.
        self._asked: set[str | None] = set()
        for call in run.model_calls:
            self._hear(call)
        # A game may have stored only a reply's words, and the rest with the tool call.
        names = (name for it in run.model_calls for name in facts.requested_tools(it.closed or {}))
        is_withheld = not self._asked.issuperset(names) and ARGUMENTS in uncaptured(header)
        for tool in run.tool_calls:
            arguments = tool.opened.get("arguments")
            self.said["arguments"] += strings_in(arguments)
            if tool.tool in self._asked:
                continue
            if is_cut(arguments) or tool.opened.get("truncated") is True:
                self.doubts.setdefault(
                    "arguments", ("a tool's arguments were not stored whole", None)
                )
            elif how := absence(tool.opened, "arguments"):
                gone = f"a tool's arguments are {how}", why_absent(tool.opened)
                self.doubts.setdefault("arguments", gone)
            elif arguments is None and is_withheld:
                advice = how_to_capture(header, ARGUMENTS)
                self.doubts.setdefault(
                    "arguments", ("a tool's arguments were not captured", advice)
                )

    def quote(self, pattern: re.Pattern[str], parts: Sequence[str]) -> str | None:
        """The first match, with the words around it."""
        for part in parts:
            for text in self.said[part]:
                if found := pattern.search(text):
                    start = max(0, found.start() - _CONTEXT)
                    end = min(found.end(), found.start() + _LONGEST_MATCH) + _CONTEXT
                    words = "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
                    return f'{_VERBS[part]} "{words}"'
        return None

    def _hear(self, call: ModelCall) -> None:
        closed, replies = call.closed or {}, replies_of(call)
        for reply in replies or ():
            self.said["text"] += strings_in(text_of([reply]) or None)
            for part in reply["parts"]:
                if part["type"] == "tool_call":
                    self._asked |= {part["name"], None}
                    self.said["arguments"] += strings_in(part.get("arguments"))
                elif part["type"] == "reasoning":
                    self.said["reasoning"].append(part["content"])
            if not text_of([reply]) and any(it.get("modality") == "audio" for it in reply["parts"]):
                self.doubts.setdefault("text", ("a reply is sound without a transcript", None))
        doubt: tuple[str, str | None] | None = None
        if is_cut(closed.get("result")) or closed.get("truncated") is True:
            doubt = "a reply was not stored whole", None
        elif (how := absence(closed, "result")) and not is_silent(call):
            doubt = f"a reply is {how}", why_absent(closed)
        elif call.unfinished:
            doubt = "a model call has no recorded end", None
        elif replies is None and call.error and not is_silent(call):
            is_let_in = RESULTS not in uncaptured(self._header)
            advice = None if is_let_in else how_to_capture(self._header, RESULTS)
            doubt = (
                "a model call failed, and what it may have said by then was not captured",
                advice,
            )
        elif replies is None and not call.error:
            doubt = "a reply was not captured", how_to_capture(self._header, RESULTS)
        if doubt is not None:
            self.doubts = dict.fromkeys(_VERBS, doubt) | self.doubts
