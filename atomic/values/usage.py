"""What model requests spend."""

import attrs

from atomic.values.descriptions import schema_description


@schema_description("`input` leaves out cached tokens, which are counted and priced apart. `cost` is in dollars.")
@attrs.frozen
class Usage:
    """The tokens and the money that one or more model requests spent. Two usages can be added with `+`.

    If a provider reports no counts, they are estimated from the length of the text.

    Attributes:
        input: The tokens sent, without those that were read from the prompt cache or written to it.
        output: The tokens of the answers, reasoning included.
        cache_read: The tokens sent that the provider read from its prompt cache.
        cache_write: The tokens sent that the provider wrote to its prompt cache.
        cost: Dollars. A model with no known price adds nothing.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        """What a token budget counts: all but cache reads, which are input that an earlier request has counted."""
        return self.input + self.cache_write + self.output

    @property
    def cached_share(self) -> float:
        """The share of all input that was read from the prompt cache, from 0 to 1."""
        if not self.cache_read:
            return 0.0
        return self.cache_read / (self.input + self.cache_write + self.cache_read)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cost + other.cost,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input - other.input,
            self.output - other.output,
            self.cache_read - other.cache_read,
            self.cache_write - other.cache_write,
            self.cost - other.cost,
        )


NO_USAGE = Usage()


def cached_text(usage: Usage) -> str:
    """Return how much of the input came from the prompt cache, such as `87% cached`, or nothing if none did."""
    return f"{usage.cached_share:.0%} cached" if usage.cache_read else ""
