"""Takes out of a recording what must not be committed, and what would differ each time that a test plays it."""

import os
import re

from atomic.measuring.places import Places
from atomic.measuring.views import ANY_TEXT
from atomic.values.records import Json
from atomic.values.secrets import MARK, has_secret_name, hide_keys, likely_secrets, remember_variables

_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----)[A-Za-z0-9+/=\s\\]{40,}")
_BEARER_TOKEN = re.compile(r"(?i)(\bbearer\s+)(?=[\w.~+/=-]*\d)[\w.~+/=-]{16,}")
_SHORTEST_SECRET = 4
"""A shorter value is masked where it was given, and not in other text, of which it may be any part."""


class Masks:
    """Masks the texts of one run. `inputs` are its inputs, of which those with a secret's name are secret."""

    def __init__(self, places: Places, inputs: dict[str, Json]) -> None:
        remember_variables(os.environ)
        self._places = places
        self._secrets = _named_secrets(inputs)

    def to_match(self, text: str) -> tuple[str, ...]:
        """Return the lines of a text that a test compares with its own, such as a prompt."""
        text = self._places.without_paths(self._without_secrets(text), lambda _folder: ANY_TEXT)
        text = self._places.without_ids(text, ANY_TEXT)
        return tuple(text.split("\n")) if text else ()

    def to_replay(self, value: Json) -> Json:
        """Return a value that a test acts on. Each of the run's folders becomes `.`, so that none is touched."""
        if isinstance(value, str):
            return self._places.without_paths(self._without_secrets(value), lambda _folder: ".")
        if isinstance(value, list | tuple):
            return [self.to_replay(item) for item in value]
        if isinstance(value, dict):
            return {self.to_replay(name): self.to_replay(item) for name, item in value.items()}
        return value

    def inputs(self, inputs: Json) -> Json:
        """Return the run's inputs as `to_replay` does, without the value of any that has a secret's name."""
        if not isinstance(inputs, dict):
            return self.to_replay(inputs)
        return {name: MARK if _is_secret(name, item) else self.inputs(item) for name, item in inputs.items()}

    def _without_secrets(self, text: str) -> str:
        for shape in (_PRIVATE_KEY, _BEARER_TOKEN):
            text = shape.sub(rf"\1{MARK}", text)
        return hide_keys(text, also=self._secrets | likely_secrets(text))


def _is_secret(name: str, value: Json) -> bool:
    return isinstance(value, str) and has_secret_name(name, value)


def _named_secrets(value: Json) -> set[str]:
    """Return the texts in a value whose fields have the name of a secret."""
    if isinstance(value, list):
        return set().union(*map(_named_secrets, value))
    if not isinstance(value, dict):
        return set()
    own = {item for name, item in value.items() if _is_secret(name, item) and len(item) >= _SHORTEST_SECRET}
    return own | _named_secrets(list(value.values()))
