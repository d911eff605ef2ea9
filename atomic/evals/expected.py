"""Compares a trial's result with what its case expects."""

import contextlib
import json
import math

from atomic.authoring.inputs import Parameter
from atomic.batch.cells import Column
from atomic.values.records import Json


def matches(result: Json, expected: Json) -> bool:
    """Return whether a result is the expected one.

    Space around a text does not count. An expected object needs to give only the fields that matter. Expected text is
    read as a cell of a batch is, if the result is no text, so that `TRUE` and `1.50` match `True` and `1.5`.
    """
    if isinstance(result, str):
        wanted = expected if isinstance(expected, str) else json.dumps(expected)
        return result.strip().splitlines() == wanted.strip().splitlines()
    if isinstance(expected, str) and result is not None:
        kind = float if type(result) is int else type(result)
        expected = Column(Parameter("expected", kind), ",", [expected]).read(expected)
    if isinstance(result, dict) and isinstance(expected, dict):
        return all(name in result and matches(result[name], value) for name, value in expected.items())
    if isinstance(result, list) and isinstance(expected, list):
        return len(result) == len(expected) and all(map(matches, result, expected))
    if isinstance(result, bool) != isinstance(expected, bool):
        return False
    if isinstance(result, float) and isinstance(expected, int | float):
        with contextlib.suppress(OverflowError):  # No float is near so large an integer.
            return math.isclose(result, expected)
    return bool(result == expected)
