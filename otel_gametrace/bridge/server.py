"""One bridge, from taking its ports to sealing its record."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress

from otel_gametrace.bridge.access import Access, Address
from otel_gametrace.bridge.gateway import Gateway, Upstream
from otel_gametrace.bridge.gateway_rerun import RerunGateway
from otel_gametrace.bridge.intake import Intake
from otel_gametrace.bridge.over_grpc import GrpcServer
from otel_gametrace.bridge.over_http import HttpServer, Listener
from otel_gametrace.bridge.store import Store
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.reruns.plan import Plan

# Windows has no way to send SIGTERM, and only Windows has SIGBREAK.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGBREAK")]
# Decoded JSON has no cycles. At Python's usual threshold, looking for them takes as long as all
# the other work on a large snapshot.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_WANTED_FILES = 10_240  # The most that macOS allows.
_OWN_FILES = 64  # Kept for the record, its index and the libraries.


async def serve(
    addresses: Mapping[str, Address],
    access: Access,
    open_store: Callable[[], Store],
    *,
    max_request_bytes: int,
    tell: Callable[[str], None],
    on_ready: Callable[[Store, dict[str, Address]], None],
    watch_for_stop: Callable[[Callable[[], object]], None] | None = None,
    upstream: Upstream | None = None,
    rerun: Plan | None = None,
) -> Store:
    """Serve any of "grpc", "http" and "gateway" until a signal comes. Returns the store, sealed.

    A gateway needs a `GatewayStore`, and an `upstream` or a `rerun` to get its answers from.
    `watch_for_stop` is given a function that any thread may call to stop as a signal does.
    """
    if access.origins and addresses.keys() == {"grpc"}:
        raise InvalidInputError("--allow-origin needs --http or --gateway; a page has no gRPC.")
    for address in addresses.values():
        access.check_address(address)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def request_stop(*_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so the bridge has stopped already.
            loop.call_soon_threadsafe(stop.set)

    async with AsyncExitStack() as cleanup:
        cleanup.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # Ports come first, so that one which is taken leaves the record untouched.
        servers: dict[str, GrpcServer | Listener] = {}
        for protocol, address in addresses.items():
            server = _bind(protocol, address, access, max_request_bytes, upstream, rerun)
            servers[protocol] = server
            cleanup.push_async_callback(server.stop)
        for number in _STOP_SIGNALS:
            before = signal.signal(number, request_stop)
            cleanup.callback(signal.signal, number, before)
        if watch_for_stop is not None:
            watch_for_stop(request_stop)
        if rerun is not None:
            rerun.clear()
        store = open_store()
        intake = Intake(store, max_request_bytes, tell)
        writing = asyncio.create_task(intake.run())
        writing.add_done_callback(lambda _: stop.set())
        try:
            for server in servers.values():
                await server.start(intake)
            on_ready(store, {protocol: server.address for protocol, server in servers.items()})
            await stop.wait()
            await asyncio.gather(*(server.stop() for server in servers.values()))
        finally:
            intake.stop()
            await writing
            store.close()
    return store


def _bind(
    protocol: str,
    address: Address,
    access: Access,
    max_request_bytes: int,
    upstream: Upstream | None,
    rerun: Plan | None,
) -> GrpcServer | Listener:
    try:
        if protocol == "grpc":
            return GrpcServer(address, access, max_request_bytes, _connection_limit())
        if protocol == "gateway" and rerun is not None:
            return RerunGateway(address, access, _connection_limit(), upstream, rerun)
        if protocol == "gateway":
            return Gateway(address, access, _connection_limit(), upstream)
        return HttpServer(address, access, _connection_limit())
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {address}: {error.strerror}. Name another with --{protocol}."
        ) from None


def _connection_limit() -> int:
    """How many connections each protocol may hold. Raises the limit on open files if it can."""
    files = _WANTED_FILES
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < files:  # On Linux, "unlimited" is -1.
            files = min(files, hard) if hard >= 0 else files
            try:
                resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
            except (OSError, ValueError):
                files = soft
    return max(1, (files - _OWN_FILES) // 2)
