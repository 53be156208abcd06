"""Where the bridge listens, who may write to it, and the reasons for which it refuses a request."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from grpc import StatusCode

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.export.endpoints import is_loopback, quotable


class Reason(Enum):
    """Each has a name among the counters, an HTTP status and a gRPC code. Senders retry a 503."""

    BAD_DATA = "badData", 400, StatusCode.INVALID_ARGUMENT
    UNAUTHENTICATED = "unauthenticated", 401, StatusCode.UNAUTHENTICATED
    BROWSER = "browser", 403, StatusCode.PERMISSION_DENIED
    NO_ROUTE = "noRoute", 404, StatusCode.UNIMPLEMENTED
    METHOD = "method", 405, StatusCode.UNIMPLEMENTED
    CONFLICT = "conflict", 409, StatusCode.ALREADY_EXISTS
    TOO_LARGE = "tooLarge", 413, StatusCode.RESOURCE_EXHAUSTED
    MEDIA_TYPE = "mediaType", 415, StatusCode.INVALID_ARGUMENT
    FAULT = "fault", 500, StatusCode.INTERNAL
    # Not 429, which older Python exporters take as final.
    OVERLOAD = "overload", 503, StatusCode.UNAVAILABLE
    STALLED = "stalled", 503, StatusCode.UNAVAILABLE
    STORAGE = "storage", 503, StatusCode.UNAVAILABLE

    def __init__(self, label: str, http_status: int, grpc_code: StatusCode) -> None:
        self.label = label
        self.http_status = http_status
        self.grpc_code = grpc_code


class Refusal(Exception):
    """The message is for the sender alone. It may quote the request, so it is never logged."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(quotable(message))
        self.reason = reason


TOKEN_VARIABLE = "GAMETRACE_TOKEN"

_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://(\[[0-9a-f:]+\]|[a-z0-9_.-]+)(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": 80, "https": 443}


def parse_origin(text: str) -> str:
    """An origin, spelled as a browser sends it."""
    match = _ORIGIN.fullmatch(text.strip().lower())
    if match is None or int(match[3] or 0) > 65535:
        raise InvalidInputError(
            f"--allow-origin takes one page's scheme, host and port, such as "
            f"https://game.example:8443, with no path and no wildcard; not {text!r}"
        )
    scheme, host, port = match.groups()
    has_port = port is not None and int(port) != _USUAL_PORTS.get(scheme)
    return f"{scheme}://{host}:{int(port)}" if has_port else f"{scheme}://{host}"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        match = _ADDRESS.fullmatch(text.strip())
        if match is None or int(match[3]) > 65535:
            raise InvalidInputError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:4317")
        host = match[1] or match[2]
        # A name with two addresses would, for port 0, get two ports.
        return cls("127.0.0.1" if host.lower() == "localhost" else host, int(match[3]))

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    @property
    def reachable(self) -> Address:
        """Where this machine connects. 0.0.0.0 and :: mean every address only to a listener."""
        with suppress(ValueError):
            if ipaddress.ip_address(self.host).is_unspecified:
                return self._replace(host="::1" if ":" in self.host else "127.0.0.1")
        return self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def names_loopback(host_and_port: object) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_and_port}"))
    except ValueError:
        return False


@dataclass(frozen=True)
class Tls:
    """A certificate chain and its private key, as PEM files."""

    certificate: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InvalidInputError(
                f"{self.certificate} and {self.key} are not a PEM certificate and its "
                f"unencrypted key ({error.strerror})"
            ) from None
        return context


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    allow_unauthenticated: bool = False
    # The web pages that may send requests, each from `parse_origin`.
    origins: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.origins and self.token is None:
            raise InvalidInputError(
                f"--allow-origin needs a token. Give one with --token-file or {TOKEN_VARIABLE}."
            )

    def check_address(self, address: Address) -> None:
        if not (names_loopback(address) or self.token or self.allow_unauthenticated):
            raise InvalidInputError(
                f"anyone who can reach {address} could write to the record. Give a token with "
                f"--token-file or {TOKEN_VARIABLE}, or say --allow-unauthenticated."
            )

    def admits(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        same = given.isascii() and hmac.compare_digest(given.strip(), self.token)
        return same and scheme.lower() == "bearer"

    def check_token(self, authorization: str) -> None:
        if not self.admits(authorization):
            advice = "send the bridge's token in the header `Authorization: Bearer TOKEN`"
            raise Refusal(Reason.UNAUTHENTICATED, advice)
