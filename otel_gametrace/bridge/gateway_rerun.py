"""A gateway that answers a game's model calls from a record, in the recorded order.

The calls are recorded as ever, each with a link to the one that answered it. Only live calls and
other traffic go on to the upstream.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiohttp import web

from otel_gametrace.bridge.access import Access, Address
from otel_gametrace.bridge.gateway import (
    Gateway,
    Upstream,
    UpstreamUnreachable,
    break_off,
    error_response,
)
from otel_gametrace.bridge.gateway_record import Call
from otel_gametrace.bridge.intake import Intake
from otel_gametrace.models.answers import GRACE_SECONDS, Answer
from otel_gametrace.models.exchange import may_be_model_call
from otel_gametrace.reruns.plan import Plan
from otel_gametrace.reruns.player import RerunStopped, Ticket
from otel_gametrace.reruns.script import place_of
from otel_gametrace.runs.details import MISS
from otel_gametrace.runs.facts import Details

# We cannot see a game act on an answer. So it gets this long for that, before the next one.
_SPACING_SECONDS = 0.05
_UNREACHABLE = f"{UpstreamUnreachable.__module__}.{UpstreamUnreachable.__name__}"
_NO_UPSTREAM = (
    "this request is no model call, so the record has no answer to it. To forward such requests "
    "in a rerun, give --upstream URL."
)


class RerunGateway(Gateway):
    """It needs an `upstream` if the plan has a tick to go live from."""

    def __init__(
        self,
        address: Address,
        access: Access,
        max_connections: int,
        upstream: Upstream | None,
        plan: Plan,
    ) -> None:
        super().__init__(address, access, max_connections, upstream)
        self._player = plan.player(self._note, spacing=_SPACING_SECONDS)

    async def start(self, intake: Intake) -> None:
        await super().start(intake)
        self._calls.stop_rerun = self._player.stop

    def _note(self, details: Details) -> None:
        self._calls.queue(partial(self._calls.store.add_rerun_note, details))
        if why := details.get("stopped"):
            self._intake.tell(
                f"error: the rerun stopped, since {why}. Model calls are refused from now on. "
                "Stop the gateway for the result."
            )
        else:
            self._intake.tell(f"warning: {details['gaveUp']}")

    async def _forward(
        self,
        request: web.Request,
        url: str,
        headers: list[tuple[str, str]],
        body: bytes | AsyncIterator[bytes] | None,
        call: Call | None,
    ) -> web.StreamResponse:
        player = self._player
        if call is not None:
            place = player.place(call.actor, call.tick)
            if (ticket := player.ticket(place, call.request)) is not None:
                name = f"the model call{place_of(place.actor, place.tick)}"
                return await self._give(request, call, ticket, name)
        elif player.stopped and may_be_model_call(request.method, url):
            return self._refusal_of_a_call()
        elif self._upstream is None:
            self._calls.warn(_NO_UPSTREAM, f"the game was answered 404: {_NO_UPSTREAM}")
            return _final_error(404, _NO_UPSTREAM)
        return await super()._forward(request, url, headers, body, call)

    async def _give(
        self, request: web.Request, call: Call, ticket: Ticket, name: str
    ) -> web.StreamResponse:
        # An answer is not used until its turn has come, unless the recorded game left it too.
        is_settled = ticket.was_left or ticket.link["outcome"] == MISS
        call.link = ticket.link if is_settled else {"outcome": MISS}
        try:
            answer = await ticket.wait_async()
            call.link, is_settled = ticket.link, True
            response = await _send(request, call, answer)
            if answer.ending == "left":  # The game's own timeout ends this wait.
                await asyncio.sleep(answer.patience or GRACE_SECONDS)
                self._player.stop(f"the game waits for {name}, which the recorded game had left")
                if answer.status is None:
                    self._player.check()
                break_off(request, call)
            return response
        except RerunStopped as stop:
            call.end(stop)
            return self._refusal_of_a_call()
        except asyncio.CancelledError:
            if not is_settled:
                self._note({"gaveUp": f"The answer to {name} was held until the game had left."})
            raise
        finally:
            ticket.finish()

    def _refusal_of_a_call(self) -> web.Response:
        return _final_error(400, f"the rerun stopped, since {self._player.stopped}.")


async def _send(request: web.Request, call: Call, answer: Answer) -> web.StreamResponse:
    """Gives all that was recorded of an answer. A call that the game left stays open."""
    if answer.error == _UNREACHABLE:
        problem = answer.message or "the model's server could not be reached in the recorded game"
        call.end(UpstreamUnreachable(problem))
        return error_response(502, problem)
    response = web.StreamResponse(status=answer.status or 200, headers=answer.headers)
    if answer.status is not None:
        call.respond(answer.status, answer.headers)
        for piece in answer.pieces:
            call.feed(piece)
        if answer.ending == "whole":
            call.end()
            if len(answer.pieces) < 2:  # Not every engine's client can read a body in chunks.
                response.content_length = sum(map(len, answer.pieces))
        with suppress(ConnectionError):  # The game has left.
            await response.prepare(request)
            for piece in answer.pieces:
                await response.write(piece)
            if answer.ending == "whole":
                await response.write_eof()
    if answer.ending in ("broken", "failed"):
        break_off(request, call)
    return response


def _final_error(status: int, message: str) -> web.Response:
    response = error_response(status, message)
    response.headers["x-should-retry"] = "false"
    return response
