"""The commands that move a recording to another format, to a backend, or in from the network."""

import os
import sys
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from otel_gametrace.cli import options, output, text
from otel_gametrace.cli.options import flag, option
from otel_gametrace.errors import GameTraceError

if TYPE_CHECKING:
    from otel_gametrace.bridge.access import Access, Address
    from otel_gametrace.bridge.store import Store
    from otel_gametrace.formats import Source
    from otel_gametrace.query.many import Workers

DEFAULT_ADDRESSES = {"grpc": "127.0.0.1:4317", "http": "127.0.0.1:4318"}
_MIB = 1024 * 1024
_FILE_BYTES = 256 * _MIB


class TargetFormat(StrEnum):
    JSONL = "jsonl"
    OTLP_JSON = "otlp-json"
    OTLP_PROTO = "otlp-proto"
    OPENGAMEAGENT = "opengameagent"
    PARQUET = "parquet"


def convert(
    paths: options.Inputs,
    to: Annotated[TargetFormat, typer.Option(help="jsonl is our own format.")] = TargetFormat.JSONL,
    out: options.Out = None,
    lean: options.Lean = False,
    strip_content: Annotated[
        bool, flag("--strip-content", "Leave out captured content. The world and your events stay.")
    ] = False,
    capture: options.Capture = None,
    keep: options.Keep = None,
    no_redact: options.NoRedact = False,
    prices: options.Prices = None,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
) -> None:
    """Turn a recording into spans, or spans back into the recording."""
    if lean and to not in (TargetFormat.OTLP_JSON, TargetFormat.OTLP_PROTO):
        raise typer.BadParameter("--lean goes with --to otlp-json or otlp-proto")
    if to is TargetFormat.OTLP_PROTO and out is None and sys.stdout.isatty():
        raise typer.BadParameter("protobuf is binary; give --out")
    if strip_content and (capture or keep):
        raise typer.BadParameter("--strip-content keeps no content; leave out --capture and --keep")
    if strip_content and to is TargetFormat.PARQUET:
        raise typer.BadParameter("--strip-content copies one record; make the tables from the copy")
    if (prices or recursive or skip_broken or scheduler) and to is not TargetFormat.PARQUET:
        raise typer.BadParameter(
            "--prices, --recursive, --skip-broken and --scheduler go with --to parquet"
        )
    reading = options.read_options(key_file, recording, capture, keep, no_redact)
    reading = replace(reading, without_erasable=True)
    if to is TargetFormat.PARQUET:
        pool = options.workers_for(workers, scheduler, skip_broken)
        sources = options.all_sources(paths, reading, out, scheduler, recursive, pool.skipped)
        _save_tables(sources, out, prices, pool)
    else:
        source = options.one_source(paths, reading, out)
        with source.named_in_errors():
            if strip_content:
                from otel_gametrace.formats.stripped import StrippedSource

                source = StrippedSource(source)
            _save(source, to, out, lean, workers)


def _save_tables(
    sources: list["Source"], folder: Path | None, prices: str | None, pool: "Workers"
) -> None:
    if folder is None or folder.is_file():
        raise typer.BadParameter("--to parquet writes six files; name their folder with --out")
    if find_spec("pyarrow") is None:
        raise GameTraceError("--to parquet needs PyArrow: install otel-gametrace[parquet]")
    from otel_gametrace.query.tables import write_tables

    listed = options.price_list(prices)
    output.warn_all(write_tables(sources, folder, listed, pool).warnings)
    if pool.skipped.rows:
        raise output.CheckFailed


def _save(
    source: "Source",
    to: TargetFormat,
    out: Path | None,
    lean: bool = False,
    workers: int | None = 1,
) -> None:
    from otel_gametrace.formats.convert import converted, write_record
    from otel_gametrace.formats.processes import cores

    if out is None or str(out) == "-":
        source.read_through()
        output.write(converted(source, to, lean, workers or cores()), None)
    elif to is not TargetFormat.JSONL:
        output.write(converted(source, to, lean, workers or cores()), out)
    elif len(written := write_record(source, out)) > 1:
        output.tell(f"The record was rotated: wrote {len(written)} files, up to {written[-1]}.")
    output.warn_all(source.integrity.warnings)
    if source.integrity.content["present"]:
        output.tell("The copy has no erasable content. That stays in the .content files.")


def export(
    paths: options.Inputs,
    endpoint: Annotated[
        str | None, option("URL", "By default OTEL_EXPORTER_OTLP_ENDPOINT, or localhost.")
    ] = None,
    protocol: Annotated[
        str | None, option("NAME", "grpc, http/protobuf or http/json; by default found out.")
    ] = None,
    follow: Annotated[
        bool, flag("--follow", "Go on as the file grows, until interrupted.")
    ] = False,
    again: Annotated[bool, flag("--again", "Send everything, whatever was sent before.")] = False,
    rate: Annotated[float, option("MB/S", "The pace; 0 lifts it.", min=0)] = 8,
    lean: options.Lean = False,
    send_erasable: Annotated[
        bool, flag("--send-erasable", "Also send erasable content, which `erase` cannot call back.")
    ] = False,
    capture: options.Capture = None,
    keep: options.Keep = None,
    no_redact: options.NoRedact = False,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.Format = None,
    until_stdin_closes: options.UntilStdinCloses = False,
) -> None:
    """Send a recording to Jaeger, Tempo or a Collector."""
    reading = options.read_options(key_file, recording, capture, keep, no_redact)
    if send_erasable and lean:
        raise typer.BadParameter("--lean spans hold no content; leave out --send-erasable")
    reading = replace(reading, send_erasable=send_erasable)
    if until_stdin_closes and not follow:
        raise typer.BadParameter("--until-stdin-closes needs --follow")
    if follow:
        from otel_gametrace.export.client import Client
        from otel_gametrace.export.following import Follower

        with closing(Client(endpoint, protocol)) as client:
            follower = Follower(paths, reading, client, output.tell)
            if until_stdin_closes:
                options.when_stdin_closes(follower.stop)
            delivery = follower.run(again=again, rate=rate * 1e6, lean=lean)
        report = delivery.to_json(client.endpoint)
    else:
        from otel_gametrace.journal.fileset import existing_files

        # The first file's name stands for its set, also once retention has deleted that file.
        left = [[it] if it.exists() else existing_files(it).values() or [it] for it in paths]
        source = options.one_source([file for files in left for file in files], reading)
        report = deliver(source, endpoint, protocol, again=again, rate=rate, lean=lean)
    output.show(report, text.render_delivery, style, None)
    if report["rejectedSpans"]:
        raise output.CheckFailed


def deliver(
    source: "Source",
    endpoint: str | None,
    protocol: str | None = None,
    *,
    again: bool = False,
    rate: float = 8,
    lean: bool = False,
) -> dict[str, Any]:
    from otel_gametrace.export.client import Client
    from otel_gametrace.export.exporter import Exporter

    with closing(Client(endpoint, protocol)) as client, source.named_in_errors():
        source.read_through()
        exporter = Exporter(source, client, output.warn, lean=lean, rate=rate * 1e6)
        delivery = exporter.run(again=again)
    output.warn_all(source.integrity.warnings)
    return delivery.to_json(client.endpoint)


def fetch(
    context: typer.Context,
    jaeger: Annotated[str, option("URL", "The address of Jaeger's UI.")] = "http://localhost:16686",
    tempo: Annotated[str | None, option("URL", "Ask Tempo's HTTP API here, not Jaeger.")] = None,
    recording: options.Recording = None,
    since: Annotated[
        str | None, option("TIME", "Search from here: 2026-03-01, 2026-03-01T10:00Z, 36h or 7d.")
    ] = None,
    until: Annotated[str | None, option("TIME", "Search up to here.")] = None,
    header: Annotated[
        list[str] | None,
        option("'NAME: VALUE'", "Such as the tenant's, or @FILE for secret ones. May be repeated."),
    ] = None,
    token_file: Annotated[
        Path | None, option("FILE", "The backend's bearer token; or set GAMETRACE_FETCH_TOKEN.")
    ] = None,
    out: options.Out = None,
    key_file: options.KeyFile = None,
) -> None:
    """Get a whole recording back out of Jaeger or Tempo."""
    from otel_gametrace.export.fetch import FetchedSource
    from otel_gametrace.export.from_jaeger import Jaeger
    from otel_gametrace.export.from_tempo import Tempo
    from otel_gametrace.export.query_api import read_headers
    from otel_gametrace.export.searching import parse_bound

    origin = context.get_parameter_source("jaeger")
    if tempo is not None and origin and origin.name == "COMMANDLINE":
        raise typer.BadParameter("give --jaeger or --tempo, not both")
    options.protect([], out)
    reading = options.read_options(key_file, recording)
    headers = read_headers(header or (), options.read_token(token_file, "GAMETRACE_FETCH_TOKEN"))
    bounds = parse_bound(since, "--since"), parse_bound(until, "--until")
    backend = Jaeger(jaeger, headers, *bounds) if tempo is None else Tempo(tempo, headers, *bounds)
    with closing(backend):
        if backend.api.exposes_credentials:
            output.warn("the credentials cross the network in the clear. https:// prevents that.")
        source = FetchedSource(backend, reading)
    _save(source, TargetFormat.JSONL, out)
    found = source.integrity
    fetched = f"Fetched {found.entries:,} entries of {source.recording_id()}"
    if backend.doubts:
        output.tell(f"{fetched}, but {backend.name} may hold more: its answers were not whole.")
        raise output.CheckFailed
    output.tell(f"{fetched}: {found.verdict}.")


def serve(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE",
            help="The record to start or continue. For --rerun s.jsonl it is s.rerun.jsonl.",
        ),
    ] = None,
    grpc: Annotated[str | None, option("HOST:PORT", "Serve gRPC here. Port 0 is any.")] = None,
    http: Annotated[str | None, option("HOST:PORT", "Serve HTTP here. Port 0 is any.")] = None,
    gateway: Annotated[
        str | None, option("HOST:PORT", "Forward model calls from here, and record them.")
    ] = None,
    upstream: Annotated[str | None, option("URL", "The model server to forward them to.")] = None,
    rerun: Annotated[
        Path | None, option("RECORD", "Answer them from this record, and compare the two games.")
    ] = None,
    allow_drift: options.AllowDrift = False,
    live_from_tick: options.LiveFromTick = None,
    world: options.World = None,
    token_file: Annotated[
        Path | None, option("FILE", "The senders' bearer token; or set GAMETRACE_TOKEN.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool, flag("--allow-unauthenticated", "Serve beyond loopback with no token.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None,
        option("ORIGIN", "Let in web pages from here, with the token. May be repeated."),
    ] = None,
    tls_cert: Annotated[Path | None, option("FILE", "Serve TLS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, option("FILE", "Its key, if not in the same file.")] = None,
    max_request_bytes: Annotated[
        int, option("N", "After decompression.", min=1, max=1024 * _MIB)
    ] = 20 * _MIB,
    max_file_bytes: Annotated[
        int, option("N", "Go on in a new file at this size.", min=1)
    ] = _FILE_BYTES,
    label: Annotated[
        list[str] | None, option("KEY=VALUE", "A label for the record. May be repeated.")
    ] = None,
    capture: options.Capture = None,
    erasable: Annotated[
        bool, flag("--erasable", "Keep that content beside the record, where `erase` can reach it.")
    ] = False,
    keep: options.Keep = None,
    no_redact: options.NoRedact = False,
    key_file: options.KeyFile = None,
    signing_key: Annotated[
        Path | None, option("FILE", "Sign the record with this key, from `keygen`.")
    ] = None,
    until_stdin_closes: options.UntilStdinCloses = False,
) -> None:
    """Record OTLP traces, engines' events and model calls from the network.

    It listens on 127.0.0.1:4317 (gRPC) and 127.0.0.1:4318 (HTTP), or on just those that you name.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its log says again what our errors say.
    import asyncio

    from otel_gametrace.bridge import server
    from otel_gametrace.bridge.access import TOKEN_VARIABLE, Access, Address, Tls, parse_origin
    from otel_gametrace.bridge.gateway import Upstream
    from otel_gametrace.bridge.gateway_record import GatewayStore
    from otel_gametrace.bridge.store import Store
    from otel_gametrace.cli.rerun_text import render_rerun
    from otel_gametrace.content.settings import Capture
    from otel_gametrace.journal.keys import SigningKey
    from otel_gametrace.otlp.foreign import SpanPolicy
    from otel_gametrace.reruns.plan import Plan
    from otel_gametrace.runs.details import known

    if tls_key and not tls_cert:
        raise typer.BadParameter("--tls-key needs --tls-cert")
    if rerun is None:
        if allow_drift or live_from_tick is not None or world:
            raise typer.BadParameter("--allow-drift, --live-from-tick and --world need --rerun")
        if (gateway is None) != (upstream is None):
            raise typer.BadParameter("--gateway HOST:PORT and --upstream URL go together")
    elif gateway is None:
        raise typer.BadParameter("--rerun needs --gateway HOST:PORT")
    elif live_from_tick is not None and upstream is None:
        raise typer.BadParameter("--live-from-tick needs --upstream URL")
    if rerun and signing_key:
        raise typer.BadParameter("a rerun is never signed; leave out --signing-key")
    signer = None if signing_key is None else SigningKey.load(signing_key)
    given = {"grpc": grpc, "http": http, "gateway": gateway}
    named = {name: it for name, it in given.items() if it is not None}
    target = None if upstream is None else Upstream(upstream)
    addresses = {name: Address.parse(it) for name, it in (named or DEFAULT_ADDRESSES).items()}
    tls = Tls(tls_cert, tls_key or tls_cert) if tls_cert else None
    token = options.read_token(token_file, TOKEN_VARIABLE)
    origins = frozenset(map(parse_origin, allow_origin or ()))
    access = Access(token, tls, allow_unauthenticated, origins)
    reading = options.read_options(key_file, None, capture, keep, no_redact)
    plan, classes, redact = None, Capture(reading.capture, erasable=erasable), reading.redact
    if rerun is not None:
        original = options.one_source([rerun], options.read_options(key_file))
        plan = Plan(original, file, allow_drift, live_from_tick, world)
        # Requests are compared as they are stored, so they are stored as the original's were.
        file, classes = plan.out, plan.capture(classes, erasable)
        redact = redact and plan.script.integrity.header.get("redact") is not False
        if plan.script.has_world and len(named) == 1:
            output.warn(
                "the record has a world. To compare it, send the game's to --http or --grpc."
            )
    if file is None:
        raise typer.BadParameter("name the FILE to record to")
    policy = SpanPolicy(classes, reading.keep, redact)
    labels = policy.capture.labels(dict(map(options.read_label, label or ())))
    header = (plan.header() if plan else {}) | known(labels=labels)
    store = partial(GatewayStore, has_engines=len(named) > 1) if gateway else Store
    serving = server.serve(
        addresses,
        access,
        partial(
            store,
            file,
            policy,
            output.tell,
            key=reading.key,
            signing_key=signer,
            max_file_bytes=max_file_bytes,
            header=header,
        ),
        max_request_bytes=max_request_bytes,
        tell=output.tell,
        on_ready=partial(
            _announce, file, access, upstream=target.origin if target else None, rerun=rerun
        ),
        watch_for_stop=options.when_stdin_closes if until_stdin_closes else None,
        upstream=target,
        rerun=plan,
    )
    head = asyncio.run(serving).head
    output.tell(f"Sealed {file} at entry {head.sequence:,}, with the head {head.hash}.")
    if plan is not None:
        with output.diverting_prints():
            result = plan.result()
        output.warn_all(result["warnings"])
        if sys.stdout.isatty():
            output.show(result, render_rerun, None, None)
        else:  # One line, like the one that said that the bridge was ready.
            output.write([output.json_bytes(result, indent=False)], None)
        if not result["passed"]:
            raise output.CheckFailed


def _announce(
    file: Path,
    access: "Access",
    store: "Store",
    addresses: dict[str, "Address"],
    upstream: str | None = None,
    rerun: Path | None = None,
) -> None:
    from otel_gametrace.bridge.access import names_loopback

    scheme = "https" if access.tls else "http"
    ready = {"recordingId": store.recording_id}
    output.tell(f"Recording to {file}, after entry {store.head.sequence:,}. Ctrl-C seals it.")
    for protocol, address in addresses.items():
        ready[protocol] = f"{scheme}://{address}"
        ready[f"{protocol}Endpoint"] = endpoint = f"{scheme}://{address.reachable}"
        elsewhere = f"  (listening on {address}; from elsewhere, use this machine's name)"
        output.tell(f"  {protocol}  {endpoint}{elsewhere if address.reachable != address else ''}")
    if rerun:
        rest = f", and forwards live calls and other requests to {upstream}" if upstream else ""
        output.tell(f"The gateway answers from {rerun}{rest}.")
    elif upstream:
        output.tell(f"The gateway forwards to {upstream}.")
    if access.token and not access.tls and not all(map(names_loopback, addresses.values())):
        output.warn("the token crosses the network in the clear. --tls-cert prevents that.")
    if not sys.stdout.isatty():  # One line, for the program that started the bridge to wait for.
        output.write([output.json_bytes(ready, indent=False)], None)
