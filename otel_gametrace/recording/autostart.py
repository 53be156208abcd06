"""`GAMETRACE_FILE=s.jsonl opentelemetry-instrument python game.py` records, with no code.

The launcher calls `start` once it has configured the SDK, and before it loads any instrumentor.

With `opentelemetry-distro` installed, spans also go to the exporters that the OTEL_* variables
name. Every span is recorded whatever the sampler exports, and ids leave `random` alone.
"""

import logging
import os

logger = logging.getLogger("otel_gametrace")


def start() -> None:
    """Never raises: that would keep the launcher from loading the instrumentors."""
    path = os.environ.get("GAMETRACE_FILE")
    if not path:
        return
    from otel_gametrace.errors import GameTraceError

    try:
        _record(path)
    except (GameTraceError, OSError, ValueError) as error:
        logger.error("GAMETRACE_FILE is set, but the game goes unrecorded: %s", error)


def _record(path: str) -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    from otel_gametrace.content.settings import Capture
    from otel_gametrace.recording.processor import GameTraceSpanProcessor
    from otel_gametrace.recording.provider import RecordAllSampler, SystemIdGenerator, advice_on

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())  # No distro has set one up.
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise ValueError(f"the tracer provider is a {type(provider).__name__}, not the SDK's")
    # Any value but a clear no counts, since content in the chain could never be erased.
    erasable = os.environ.get("GAMETRACE_ERASABLE", "").lower() not in ("", "0", "false")
    processor = GameTraceSpanProcessor(
        path,
        mode="append",
        key=os.environ.get("GAMETRACE_KEY") or None,
        signing_key=os.environ.get("GAMETRACE_SIGNING_KEY") or None,
        capture=Capture(os.environ.get("GAMETRACE_CAPTURE", ""), erasable=erasable),
        keep=os.environ.get("GAMETRACE_KEEP"),
        redact=os.environ.get("GAMETRACE_REDACT") != "0",
        resource=provider.resource,
    )
    # Without code, the user cannot make these two changes. Neither alters what is exported.
    if type(provider.id_generator) is RandomIdGenerator:
        provider.id_generator = SystemIdGenerator()  # type: ignore[assignment]
    if advice_on(provider.sampler) is not None:
        provider.sampler = RecordAllSampler(provider.sampler)
    provider.add_span_processor(processor)
    if os.environ.get("GAMETRACE_INSTRUMENT_MODELS", "").lower() in ("1", "true"):
        from otel_gametrace.recording.recorder import Recorder

        Recorder(processor).instrument_models()
