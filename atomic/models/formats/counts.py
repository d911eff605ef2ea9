"""Reads the counts of tokens and the costs that servers report."""

import attrs

from atomic.values.records import Json
from atomic.values.usage import Usage


def usage_from_totals(prompt: int | None, output: int | None, details: Json) -> Usage:
    """Return the usage for counts in OpenAI's style, where the prompt's tokens include the cached ones."""
    details = details or {}
    read = details.get("cached_tokens") or 0
    written = details.get("cache_write_tokens") or 0
    uncached = max((prompt or 0) - read - written, 0)
    return Usage(input=uncached, output=output or 0, cache_read=read, cache_write=written)


def with_reported_cost(usage: Usage, counts: Json) -> Usage:
    """Add the cost that a gateway such as OpenRouter reports beside the counts, in any format.

    With the user's own key for the vendor, `cost` is only the gateway's fee, and the vendor bills the rest.
    """
    charges = [counts.get("cost")]
    if counts.get("is_byok"):
        charges.append((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    cost = sum(charge for charge in charges if type(charge) in (int, float))
    return attrs.evolve(usage, cost=float(cost)) if cost else usage
