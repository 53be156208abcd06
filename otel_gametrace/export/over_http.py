"""Makes one attempt to send a request over OTLP/HTTP."""

import gzip
from urllib.parse import urlunsplit

import orjson
import requests
import urllib3
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from otel_gametrace.export import client
from otel_gametrace.export.client import Ack, Failure
from otel_gametrace.export.endpoints import GRPC, HTTP_JSON, Settings, proxies_for, root_cause
from otel_gametrace.otlp.requests import to_otlp_json

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_BINARY_TYPES = {_PROTOBUF, "application/protobuf", "application/octet-stream", ""}
_LANGFUSE_PATH = "/api/public/otel/"
_RETRYABLE = {429, 502, 503, 504}
# What a gRPC service says to plain HTTP when a web server or a load balancer stands before it.
_GRPC_ONLY = {415, 464, 505}
_FAULTS: dict[int, client.Fault] = {
    **dict.fromkeys((400, 413, 422), "request"),
    **dict.fromkeys({408, *range(500, 600)} - {501, *_GRPC_ONLY}, "receiver"),
}
_ADVICE = {
    401: client.CHECK_CREDENTIALS,
    403: client.CHECK_CREDENTIALS,
    404: client.CHECK_ENDPOINT,
    405: client.CHECK_ENDPOINT,
    413: client.CHECK_SIZE,
    **dict.fromkeys(_GRPC_ONLY, "Try another protocol: grpc or http/protobuf."),
    **dict.fromkeys(_RETRYABLE, client.TRY_LATER),
}


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follow none: it would hand our headers to another host, or drop the body for a GET."""


class HttpTransport:
    def __init__(self, settings: Settings, protocol: str) -> None:
        self._settings = settings
        self._json = protocol == HTTP_JSON
        self._session = session = _Session()
        session.headers["user-agent"] = "otel-gametrace"
        for name, value in settings.headers.items():
            # Values are sent as Latin-1, so this puts their UTF-8 on the wire.
            session.headers[name] = value.encode().decode("latin-1")
        session.headers["content-type"] = _JSON if self._json else _PROTOBUF
        if settings.gzip:
            session.headers["content-encoding"] = "gzip"
        # Without this, a login in ~/.netrc would replace the Authorization header.
        session.auth = lambda request: request
        if settings.client_certificate and settings.client_key:
            session.cert = (settings.client_certificate.value, settings.client_key.value)

    def attempt(self, body: bytes) -> Ack | Failure:
        settings = self._settings
        try:
            with self._session.post(
                urlunsplit(settings.url),
                data=self._encode(body),
                timeout=settings.timeout,
                verify=settings.certificate.value if settings.certificate else True,
                proxies=proxies_for(settings.url),
                stream=True,
            ) as response:
                reply = response.raw.read(client.REPLY_LIMIT + 1, decode_content=True)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            return _no_answer(error, settings.timeout)
        if len(reply) > client.REPLY_LIMIT:
            return Failure("sent a reply of more than 4 MiB", client.CHECK_ENDPOINT)
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if 200 <= response.status_code < 300:
            return self._acknowledgement(media_type, reply)
        return _failure(response, _error_text(media_type, reply))

    def close(self) -> None:
        self._session.close()

    def _encode(self, body: bytes) -> bytes:
        if self._json:
            body = to_otlp_json(ExportTraceServiceRequest.FromString(body))
        return gzip.compress(body, compresslevel=1) if self._settings.gzip else body

    def _acknowledgement(self, media_type: str, reply: bytes) -> Ack | Failure:
        parsed = ExportTraceServiceResponse()
        not_otlp = Failure(
            "answered, but not in OTLP",
            client.CHECK_ENDPOINT,
            media_type,
            wrong_protocol=media_type.startswith("application/grpc"),
        )
        try:
            if media_type in _BINARY_TYPES:
                parsed.ParseFromString(reply)
            elif media_type == _JSON and reply.lstrip().startswith(b"{"):
                answer = orjson.loads(reply)
                # JSON that we did not ask for, with keys that OTLP lacks, is some other API's.
                lenient = self._json or self._is_from_langfuse(answer)
                json_format.ParseDict(answer, parsed, ignore_unknown_fields=lenient)
            elif reply or media_type not in (_JSON, "text/plain"):
                return not_otlp
        except (DecodeError, json_format.ParseError, ValueError):
            return not_otlp
        return Ack(parsed.partial_success.rejected_spans, parsed.partial_success.error_message)

    def _is_from_langfuse(self, answer: dict[str, object]) -> bool:
        """Langfuse answers with the job that it has queued, whatever the request's encoding.

        This is tested against a mock, and not against a running Langfuse.
        """
        is_job = answer.get("name") == "otel-ingestion-job"
        has_failed = answer.get("error") or answer.get("errors")
        return (is_job or _LANGFUSE_PATH in self._settings.url.path) and not has_failed


def _no_answer(error: Exception, timeout: float) -> Failure:
    cause = root_cause(error)
    if isinstance(cause, TimeoutError):
        return client.timed_out(timeout)
    reason = getattr(error.args[0], "reason", None) if error.args else None
    if isinstance(reason, urllib3.exceptions.NewConnectionError | urllib3.exceptions.ProxyError):
        through = "through the proxy: " * isinstance(error, requests.exceptions.ProxyError)
        return client.unreachable(f"{through}{cause}", None)
    # A gRPC server greets us in binary, which is then quoted as a bad status line.
    return client.unreachable(str(cause) if isinstance(cause, OSError) else "not HTTP/1", GRPC)


def _failure(response: requests.Response, text: str) -> Failure:
    status = response.status_code
    if 300 <= status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        advice = "Redirects are not followed. If that is the receiver, name it as the endpoint."
        return Failure(f"redirects with HTTP {status}", advice, target)
    return Failure(
        f"answered HTTP {status}",
        _ADVICE.get(status, client.CHECK_LOG),
        text,
        retryable=status in _RETRYABLE,
        retry_after=_retry_after(response) if status in _RETRYABLE else 0.0,
        wrong_protocol=status in _GRPC_ONLY,
        fault=_FAULTS.get(status, "settings"),
    )


def _retry_after(response: requests.Response) -> float:
    try:
        return float(urllib3.Retry().parse_retry_after(response.headers.get("retry-after", "0")))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0.0


def _error_text(media_type: str, reply: bytes) -> str:
    try:
        if media_type in _BINARY_TYPES:
            return Status.FromString(reply).message
        if media_type == _JSON:
            return str(orjson.loads(reply)["message"])
    except (DecodeError, ValueError, LookupError, TypeError):
        pass
    return "" if media_type == "text/html" else reply.decode(errors="replace")
