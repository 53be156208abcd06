"""The list prices of hosted models, in US dollars, from the data that genai-prices ships with."""

from __future__ import annotations

from datetime import timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from otel_gametrace.errors import GameTraceError
from otel_gametrace.journal.timestamps import EPOCH
from otel_gametrace.runs.model import ModelCall

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# The package's ids for the names of the GenAI conventions and of frameworks. Its own matching is
# by substring, and would take a server that is "openai-compatible" for OpenAI.
_PROVIDERS = {
    **dict.fromkeys(("azure.ai.openai", "azure.ai.inference", "az.ai.openai"), "azure"),
    **dict.fromkeys(("gcp.gemini", "gcp.vertex_ai", "gcp.gen_ai", "gemini", "vertex_ai"), "google"),
    **dict.fromkeys(("google-gla", "google-vertex", "vertexai"), "google"),
    **dict.fromkeys(("aws.bedrock", "bedrock"), "aws"),
    **dict.fromkeys(("mistral_ai", "mistralai"), "mistral"),
    **dict.fromkeys(("x_ai", "xai"), "x-ai"),
}


@cache
def version() -> str:
    try:
        import genai_prices
    except ImportError:
        raise GameTraceError(
            "--prices public needs genai-prices: install otel-gametrace[prices]. "
            "To use a file named public, write ./public."
        ) from None
    return genai_prices.__version__


def went_elsewhere(call: ModelCall) -> bool:
    """Whether the call went to a host that is not its provider's, whose prices may be any."""
    return (call.closed or {}).get("otherHost") is True


def cost_of(call: ModelCall, written_for_an_hour: int, wanted_version: str) -> float | None:
    """At the prices of the call's own time. Only the model that answered is looked up."""
    if version() != wanted_version:
        raise GameTraceError(f"a worker has genai-prices {version()}; install {wanted_version}")
    found = _find(call.provider, call.model) if call.provider and call.model else None
    if found is None or went_elsewhere(call):
        return None
    from genai_prices import Usage

    (provider, model), usage = found, call.usage
    when = EPOCH + timedelta(microseconds=call.start_ns // 1000)
    rates = model.get_prices(when)
    # The package would count tokens that have no price as free.
    if rates.input_mtok is None or (usage.output_tokens and rates.output_mtok is None):
        return None
    # As with us, its input includes the cached tokens, and its output the reasoning.
    counts = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=written_for_an_hour or None,
        output_reasoning_tokens=usage.reasoning_tokens,
    )
    try:
        return float(model.calc_price(counts, provider, genai_request_timestamp=when).total_price)
    except ValueError:  # The counts contradict each other.
        return None


@lru_cache(1024)
def _find(provider_name: str, model_name: str) -> tuple[Provider, ModelInfo] | None:
    """Not through the package's current snapshot, which a game may update from the network."""
    from genai_prices.data import providers

    provider_name, model_name = provider_name.lower(), model_name.lower()
    provider_id = _PROVIDERS.get(provider_name, provider_name)
    # Instrumentors call any server with OpenAI's API "openai", and anyone may serve these weights.
    if provider_id == "openai" and model_name.startswith("gpt-oss"):
        return None
    provider = next((each for each in providers if each.id == provider_id), None)
    model = provider and provider.find_model(model_name, all_providers=providers)
    return (provider, model) if provider and model else None
