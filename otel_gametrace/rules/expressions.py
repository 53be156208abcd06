"""JMESPath, as specs use it. An expression only reads JSON, so a spec still runs no code."""

import re
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from otel_gametrace.world.references import References

_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`")
_LOGIC_IN_WORDS = re.compile(r"(?<![\w.])(not|and|or)\b", re.IGNORECASE)
_SIGNS = "Write ! for not, && for and, and || for or."


class Unanswerable(Exception):
    """The data does not have the shape that an expression needs."""


class Expression:
    """Raises ValueError for text that is not JMESPath."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._tree: Any = jmespath.compile(text).parsed
            called = set(_functions_in(self._tree))
        except JMESPathError as error:
            reason = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
            advice = (
                _SIGNS
                if _LOGIC_IN_WORDS.search(_QUOTED.sub("", text))
                else "A number goes in backticks, as in gold >= `0`, and there is no arithmetic "
                "but sum([a, b])."
            )
            raise ValueError(f"{text!r} is not JMESPath ({reason}). {advice}") from None
        except RecursionError:
            raise ValueError("an expression is nested too deeply") from None
        if unknown := sorted(called - set(Functions.FUNCTION_TABLE)):
            advice = f". {_SIGNS}" if _LOGIC_IN_WORDS.fullmatch(unknown[0]) else ""
            raise ValueError(f"{text!r} calls {unknown[0]}(), which JMESPath does not have{advice}")
        self._interpreter = _FieldTracker()

    def of(self, value: object, references: References | None = None) -> Any:
        """With the `references` of the value, each stands for the object that it refers to."""
        try:
            if references is None:
                return self._interpreter.visit(self._tree, value)
            follower = _ReferenceFollower(self._interpreter, references)
            return references.expanded(follower.visit(self._tree, value))
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Unanswerable(str(error)) from None

    @property
    def absent_fields(self) -> list[str]:
        """Those that were looked for and never had a value. JMESPath says nothing of it."""
        return sorted(self._interpreter.missed - self._interpreter.found)


class _FieldTracker(TreeInterpreter):
    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()
        self.missed: set[str] = set()

    def visit_field(self, node: Any, value: Any) -> Any:
        name = node["value"]
        member = value.get(name) if isinstance(value, dict) else None
        (self.missed if member is None else self.found).add(name)
        return member


class _ReferenceFollower(_FieldTracker):
    """Resolves a reference when the expression reaches it, so a cycle costs nothing."""

    def __init__(self, tracker: _FieldTracker, references: References) -> None:
        super().__init__()
        self.found, self.missed = tracker.found, tracker.missed
        self._references, self._call = references, Functions().call_function

    def visit(self, node: Any, *values: Any, **options: Any) -> Any:
        resolve = self._references.resolve
        return resolve(super().visit(node, resolve(values[0])))

    def visit_flatten(self, node: Any, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if not isinstance(base, list):
            return None
        items = map(self._references.resolve, base)
        return [it for item in items for it in (item if isinstance(item, list) else [item])]

    def visit_comparator(self, node: Any, value: Any) -> Any:
        if node["value"] not in ("eq", "ne"):
            return super().visit_comparator(node, value)
        sides = [self.visit(child, value) for child in node["children"]]
        return self._references.equal(*sides) == (node["value"] == "eq")

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        """Only these two functions look into the items of their arguments by themselves."""
        name, given = node["value"], [self.visit(child, value) for child in node["children"]]
        if name == "contains" and len(given) == 2 and isinstance(given[0], list):
            return any(self._references.equal(item, given[1]) for item in given[0])
        return self._call(name, self._references.expanded(given) if name == "to_string" else given)


def _functions_in(node: Any) -> Iterator[str]:
    if isinstance(node, dict):  # The children of a slice are numbers.
        if node["type"] == "function_expression":
            yield node["value"]
        for child in node["children"]:
            yield from _functions_in(child)
