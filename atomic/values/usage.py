"""What model requests spend."""

import attrs


@attrs.frozen
class Usage:
    """`input` leaves out cached tokens, which are counted and priced apart. `cost` is in dollars."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        """What a token budget counts: all but cache reads, which are input that an earlier request has counted."""
        return self.input + self.cache_write + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cost + other.cost,
        )


NO_USAGE = Usage()
