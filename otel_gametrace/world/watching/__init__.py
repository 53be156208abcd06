"""A world that is the game's own objects, which the recorder looks at and never changes."""

from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from otel_gametrace.errors import MutationRejected
from otel_gametrace.world.base import Mutation, World
from otel_gametrace.world.changes import ABSENT, copy_value
from otel_gametrace.world.watching.classes import form_of
from otel_gametrace.world.watching.contents import plain
from otel_gametrace.world.watching.graph import ObjectGraph, unwatchable

# Any other object that can be called, such as an agent with `__call__`, is watched as it is.
_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, MethodWrapperType, partial)


class WatchedWorld:
    """From `watch`."""

    def __init__(self, state: object, exclude: tuple[str | type, ...]) -> None:
        self._state, self._graph = state, ObjectGraph(exclude)

    def apply(self, mutation: Mutation) -> None:
        """Always refuses the `mutation`: only the game changes its objects."""
        raise MutationRejected("a watched world is changed by the game's own code, not by `mutate`")

    def snapshot(self) -> Any:
        """The objects as they are now, as JSON values."""
        return copy_value(self._graph.copy().document(self._root()))

    def restore(self, snapshot: Any) -> None:
        """Always refuses the `snapshot`. A record of a watched world replays without `world=`."""
        raise TypeError("a watched world cannot be restored; replay its record without a world")

    def _root(self) -> object:
        state: Any = self._state
        return state() if issubclass(type(state), _FUNCTIONS) else state


def watch(
    state: object | Callable[[], object], exclude: str | type | Iterable[str | type] = ()
) -> World:
    """A world for `record` that follows the game's own objects, with no need for `mutate`.

    Args:
        state: Any object, or a function that returns one. The function is called at each look,
            so it must not take a plain `Lock` that the game holds around a run or a call.
        exclude: What to leave out. A name such as "sprite" or "_*" is left out wherever it is an
            attribute or a key, a pointer such as "/npcs/*/cache" only there, and a class with all
            of its objects.

    Raises:
        TypeError: No change to `state` could be recorded, as with a module, a class or a number.
    """
    excluded = (exclude,) if isinstance(exclude, str | type) else tuple(exclude)
    for each in excluded:
        if not isinstance(each, str | type):
            raise TypeError(f"exclude takes names, pointers and classes, not {each!r:.60}")
    cls = type(state)
    if not issubclass(cls, _FUNCTIONS):
        is_excluded = any(isinstance(each, type) and issubclass(cls, each) for each in excluded)
        is_unreadable = form_of(cls).kind in ("unreadable", "ignored")
        if is_excluded or is_unreadable or plain(state) is not ABSENT:
            raise unwatchable(state)
    return WatchedWorld(state, excluded)
