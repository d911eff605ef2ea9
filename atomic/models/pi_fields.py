"""Reads a `models.json` that was written for pi, which has the same form as Atomic's and more fields."""

from collections.abc import Callable

from atomic.values.errors import InvalidInput
from atomic.values.records import Json

_PROVIDER_FIELDS = ("compat", "oauth", "modelOverrides", "imageModelOverrides", "classifierModelOverrides")
_MODEL_FIELDS = (
    "compat",
    "inputLimits",
    "promptCache",
    "samplingParams",
    "samplingParamsByThinkingLevel",
    "thinkingLevelMap",
)
_COST_FIELDS = ("tiers", "imageOutput")
_ROUTE_FIELDS = ("api", "baseUrl", "headers")
"""In pi a model may have its own. Sent by its provider's instead, a request would go to the wrong place."""
_OTHER_APIS = (
    "azure-openai-responses",
    "bedrock-converse-stream",
    "google-generative-ai",
    "google-vertex",
    "mistral-conversations",
    "openai-codex-responses",
    "pi-messages",
)
_ROUTING_LIMITS = ("openRouterRouting", "vercelGatewayRouting")


def without_pis_fields(entry: dict[str, Json], what: str, warn: Callable[[str], None]) -> dict[str, Json] | None:
    """Return a provider's entry without what only pi understands, or `None` if Atomic can use none of it.

    `warn` is told of each part that is left out. Raises `InvalidInput` for a limit on where requests may go.
    """
    if entry.get("api") in _OTHER_APIS:
        warn(f"{what} is left out, because Atomic does not speak {entry['api']}.")
        return None
    overrides = entry.get("modelOverrides")
    for each in (entry, *(overrides.values() if isinstance(overrides, dict) else ())):
        _refuse_routing_limits(each, what)
    provider = _without(entry, _PROVIDER_FIELDS, what, warn)
    provider.pop("name", None)  # It is only for display.
    if not isinstance(entry.get("models"), list) or not entry["models"]:
        return provider
    models = [_usable_model(model, entry, f"{what}.models", warn) for model in entry["models"]]
    provider["models"] = [model for model in models if model is not None]
    return provider if provider["models"] else None


def _usable_model(model: Json, provider: dict[str, Json], what: str, warn: Callable[[str], None]) -> Json:
    if not isinstance(model, dict):
        return "" if model is None else model
    what = f"{what}.{model.get('id')}"
    if model.get("type", "chat") != "chat":
        warn(f"{what} is left out, because Atomic uses only chat models.")
        return None
    if own := [field for field in _ROUTE_FIELDS if field in model and model[field] != provider.get(field)]:
        warn(f"{what} is left out, because it has its own {' and '.join(own)}. Give it a provider of its own.")
        return None
    _refuse_routing_limits(model, what)
    usable = {key: value for key, value in model.items() if key not in ("type", *_ROUTE_FIELDS)}
    if isinstance(model.get("cost"), dict):
        usable["cost"] = _without(model["cost"], _COST_FIELDS, f"{what}.cost", warn)
    return _without(usable, _MODEL_FIELDS, what, warn)


def _without(
    entry: dict[str, Json], fields: tuple[str, ...], what: str, warn: Callable[[str], None]
) -> dict[str, Json]:
    if present := [field for field in fields if field in entry]:
        warn(f"{what}: these fields have no effect in Atomic: {', '.join(present)}.")
    return {key: value for key, value in entry.items() if key not in fields}


def _refuse_routing_limits(entry: Json, what: str) -> None:
    compat = entry.get("compat") if isinstance(entry, dict) else None
    for field in _ROUTING_LIMITS:
        if isinstance(compat, dict) and compat.get(field):
            raise InvalidInput(
                f"{what}: Atomic cannot keep to compat.{field}, which limits who gets your prompts. Set that limit in"
                " the gateway's account, and remove the field."
            )
