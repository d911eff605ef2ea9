"""The descriptions that Atomic's own classes have in a JSON Schema.

A class's docstring normally becomes its description. A stage's schema is part of what identifies the stage on replay,
so a public class that users may put in a schema fixes its description here, and its docstring is then free to change.
"""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

FIXED_DESCRIPTIONS: dict[type, str | None] = {}


def schema_description(description: str | None) -> Callable[[Class], Class]:
    """Give a class this description in schemas, or none, in place of its docstring. It must never change."""

    def register(kind: Class) -> Class:
        FIXED_DESCRIPTIONS[kind] = description
        return kind

    return register
