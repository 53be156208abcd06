"""Price lists, for model calls that were recorded with tokens but without a cost.

A list has no tiers, such as a higher price for long prompts. `input` is for the tokens that were
not cached, and `output` includes reasoning. Usage that a run booked beside its calls has no model,
so it needs a recorded cost.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal.documents import load_json_file
from otel_gametrace.runs import facts, public_prices
from otel_gametrace.runs.model import ModelCall
from otel_gametrace.text import some_of

_EXAMPLE = '{"gpt-5": {"input": 1.25, "output": 10, "cacheRead": 0.125}}'

PerMillion = Annotated[float, Meta(ge=0, le=1e12)]


class Price(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    """For a million tokens. A call that used tokens of a kind without a price stays unknown."""

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None
    cache_write_one_hour: PerMillion | None = None


class Prices(Struct, frozen=True):
    # By "model" or "provider/model".
    models: dict[str, Price]
    # The version of genai-prices, if that prices the calls in place of `models`.
    public: str | None = None

    def cost_of(self, call: ModelCall) -> float | None:
        usage = call.usage
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        if not usage.input_tokens and not usage.output_tokens:
            return None  # No reply is free: this provider reports no counts.
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        stored = facts.section(call.closed or {}, "usage")
        for_an_hour = min(written, facts.count(stored.get("cacheWriteOneHourTokens")) or 0)
        if self.public is not None:
            return public_prices.cost_of(call, for_an_hour, self.public)
        if (price := self._price_of(call)) is None:
            return None
        cost = 0.0
        for tokens, rate in (
            (usage.input_tokens - read - written, price.input),
            (usage.output_tokens, price.output),
            (read, price.cache_read),
            (written - for_an_hour, price.cache_write),
            (for_an_hour, price.cache_write_one_hour),
        ):
            if tokens:
                if rate is None:
                    return None
                cost += tokens * rate
        return cost / 1_000_000

    def models_elsewhere(self, calls: list[ModelCall]) -> Iterator[str]:
        """The model of each call that has tokens, but for its host's sake no public price."""
        for call in filter(public_prices.went_elsewhere, calls if self.public else ()):
            usage = call.usage
            if usage.cost is None and (usage.input_tokens or usage.output_tokens):
                yield call.model or "unknown"

    def _price_of(self, call: ModelCall) -> Price | None:
        """The model that answered, or else the one asked for, unless the call went to another."""
        names = [call.model]
        if not call.fallbacks:
            names.append(call.requested_model)
        for name in filter(None, names):
            if price := self.models.get(f"{call.provider}/{name}") or self.models.get(name):
                return price
        return None


def priced_by(prices: Prices | None) -> dict[str, str]:
    """The key of a result that says which version of the public prices it rests on."""
    return {"pricedBy": f"genai-prices {prices.public}"} if prices and prices.public else {}


def price_notes(prices: Prices | None) -> list[str]:
    """The same as a warning, for a result that has no place for it."""
    note = "Calls without a recorded cost were priced by {}, in US dollars."
    return list(map(note.format, priced_by(prices).values()))


def why_unpriced(models_elsewhere: Collection[str]) -> list[str]:
    """The warning for the `models_elsewhere` of some Totals, if there are any."""
    if not models_elsewhere:
        return []
    return [
        f"Calls to {some_of(sorted(models_elsewhere))} went to a host other than the provider's, "
        "such as a local server or a proxy, so public prices do not apply and their cost is "
        "unknown. Give --prices a file with your own rates."
    ]


def load_prices(prices: str | os.PathLike[str] | Mapping[str, object]) -> Prices:
    """From a JSON file, or from its content as a dict. The text "public" is genai-prices."""
    if prices == "public":
        return Prices({}, public_prices.version())
    if isinstance(prices, Mapping):
        name, listed = "the prices", dict(prices)
    else:
        name, content = str(prices), load_json_file(Path(prices), "the prices")
        if not isinstance(content, dict):
            raise InvalidInputError(f"prices are an object, such as {_EXAMPLE}", name)
        listed = content
    models = {}
    for model, price in listed.items():
        try:
            models[model] = msgspec.convert(price, Price)
        except ValueError as error:
            problem = f"the price of {model!r} is wrong: {error}. Write it as in {_EXAMPLE}."
            raise InvalidInputError(problem, name) from None
    return Prices(models)
