"""The variants of an eval, as `--vary` gives them."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.journal.codec import as_json
from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean


@attrs.frozen
class Variant:
    """One way to run the workflow. Every case is tried with every variant."""

    name: str
    model: str | None = None
    agent: str | None = None
    inputs: Mapping[str, object] = attrs.Factory(dict)
    is_baseline: bool = False
    """Whether it stands for what the past runs of a backtest did."""

    @property
    def identity(self) -> Json:
        """What its trials are known by, so that they count again when it is listed beside other variants."""
        return [self.model, self.agent, as_json(dict(self.inputs)), self.is_baseline]


BASELINE = Variant("original", is_baseline=True)


def variants_of(vary: Sequence[str], workflow: Workflow[Any], model: str | None, agent: str | None) -> list[Variant]:
    """Return each combination of the values in words such as `model=a,b`. Raises `InvalidInput` for a mistake."""
    parameters = {each.name: each for each in workflow.inputs}
    axes: dict[str, list[str]] = {}
    for word in vary:
        name, values = _axis(word, [*parameters, "model", "agent"])
        axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    for name, fixed in (("model", model), ("agent", agent)):
        if fixed and name in axes and name not in parameters:
            raise InvalidInput(f"Give --{name} or --vary {name}=…, not both.")

    variants = []
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        name = " ".join(f"{name}={value}" for name, value in chosen.items())
        inputs = {name: parameters[name].read(chosen.pop(name)) for name in axes if name in parameters}
        for input_name, value in inputs.items():
            parameters[input_name].accept(value)
        variants.append(
            Variant(name or model or agent or "today", chosen.get("model", model), chosen.get("agent", agent), inputs)
        )
    return variants


def _axis(word: str, known: Sequence[str]) -> tuple[str, list[str]]:
    """Return the name and the values in `NAME=a,b`. Values that hold commas are written as a JSON list."""
    name, _, text = word.partition("=")
    name = name.strip()
    if name not in known:
        name = name.replace("-", "_")
    if name not in known:
        hint = did_you_mean(name, known)
        raise InvalidInput(f"--vary takes model, agent or an input of the workflow, and not {name!r}.{hint}")
    values = [value.strip() for value in text.split(",") if value.strip()]
    if text.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            values = [each if isinstance(each, str) else json.dumps(each) for each in json.loads(text)]
    if not values:
        raise InvalidInput(f"--vary {name} has no values. Write --vary {name}=a,b.")
    return name, values
