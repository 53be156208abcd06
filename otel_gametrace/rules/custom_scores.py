"""`compare --score`: scores that a function of the user's gives to a recording afterwards."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from typing import Any

from otel_gametrace.errors import GameTraceError, InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.history.user_code import describe_failure, load_named
from otel_gametrace.query.recording import RecordedRun
from otel_gametrace.rules.custom import Rule, with_content
from otel_gametrace.rules.samples import SCORE, Sampler
from otel_gametrace.rules.uncaptured import WatchedRecording
from otel_gametrace.runs import facts
from otel_gametrace.runs.prices import Prices


def load(scorer: Rule) -> tuple[str, Callable[..., object]]:
    """The name of the score, and its function."""
    with redirect_stdout(sys.stderr):
        function = load_named(scorer) if isinstance(scorer, str) else scorer
    if not callable(function):
        raise InvalidInputError(f"{scorer} is not a function of a recording")
    name = scorer.rpartition(":")[2] if isinstance(scorer, str) else getattr(scorer, "__name__", "")
    return name or type(scorer).__name__, function


def apply(scorer: Rule, source: Source, prices: Prices | None, sampler: Sampler) -> list[str]:
    """Adds the function's scores, and returns warnings.

    If it has read content that was not captured, its score is unknown whatever it gave or raised.
    """
    (name, function), lacks = load(scorer), dict[str, str]()
    if any(name in sample.scores for sample in sampler.sessions.values()):
        raise GameTraceError(f"{source.name} has a score {name} already; rename the function")
    given: list[Any] = []
    try:
        with redirect_stdout(sys.stderr):
            given.extend(_listed(function(WatchedRecording(with_content(source), prices, lacks))))
    except (Exception, SystemExit) as error:
        if not lacks:
            problem = f"the score {name} raised {describe_failure(error)}"
            raise GameTraceError(f"{source.name}: {problem}") from error
    for each in given:
        run, value = each if _is_pair(each) else (None, each)
        if value is not None:
            sampler.add_score(run and run.session_id, name, _number(value, name, source))
    for session in [*sampler.sessions] if lacks else ():
        sampler.add_score(session, name, None)
    return [f"{SCORE}{name}: {lack.replace('The rule', 'It')}" for lack in lacks.values()]


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], RecordedRun)


def _listed(result: object) -> Iterable[Any]:
    if _is_pair(result) or isinstance(result, str | Mapping) or not isinstance(result, Iterable):
        return [result]
    return result


def _number(value: Any, name: str, source: Source) -> float | None:
    try:
        return facts.score(float(value.__float__()))
    except OverflowError:
        return None
    except (AttributeError, TypeError):
        problem = f"{name} must give a number or (run, number), not {type(value).__name__}"
        raise GameTraceError(f"{source.name}: {problem}") from None
