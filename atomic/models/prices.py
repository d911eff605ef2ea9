"""What tokens cost: a model's own rates, or the published ones."""

from collections.abc import Callable

import attrs
import msgspec
from attrs.validators import ge

from atomic.values.usage import Usage


@attrs.frozen
class Cost:
    """A model's rates, in dollars per million tokens. A cache rate that is left out is the input rate."""

    input: float = attrs.field(validator=ge(0))
    output: float = attrs.field(validator=ge(0))
    cache_read: float | None = attrs.field(default=None, validator=attrs.validators.optional(ge(0)))
    cache_write: float | None = attrs.field(default=None, validator=attrs.validators.optional(ge(0)))

    def of(self, usage: Usage) -> float:
        """Return what some usage costs, in dollars."""
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        cached = usage.cache_read * read + usage.cache_write * write
        return (usage.input * self.input + usage.output * self.output + cached) / 1e6


class PublishedModel(msgspec.Struct, frozen=True):
    """The published facts of a model."""

    context_window: int | None
    description: str
    price: Callable[[Usage], float]
    """Gives what some usage costs, in dollars."""
    dearer_above: int | None
    """The tokens of input above which a whole request is billed at a higher rate, if there is such a step."""


def published(vendor: str, model_id: str) -> PublishedModel | None:
    """Return what the `genai-prices` package knows of a model, or `None` if it does not know it."""
    import genai_prices  # It loads slowly, and a model with rates of its own does not need it.

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model_id, provider_id=vendor)
    except LookupError:
        return None

    def price(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.input + usage.cache_read + usage.cache_write,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        return float(found.model.calc_price(counts, found.provider).total_price)

    rate = found.model_price.input_mtok
    dearer_above = None
    if isinstance(rate, genai_prices.types.TieredPrices):
        dearer_above = min((tier.start for tier in rate.tiers if tier.price > rate.base), default=None)
    return PublishedModel(found.model.context_window, found.model.description or "", price, dearer_above)
