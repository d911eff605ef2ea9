"""Who serves models: the built-in providers, and those of `models.json`."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import urlencode, urlsplit

import attrs
from attrs.validators import ge, gt, min_len, optional

from atomic.models.pi_fields import without_pis_fields
from atomic.models.prices import Cost
from atomic.models.protocol import Effort
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, camel, from_json
from atomic.values.spelling import did_you_mean

Api = Literal["openai-completions", "openai-responses", "anthropic-messages"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
USUAL_EFFORTS: tuple[Effort, ...] = ("low", "medium", "high")
USUAL_CONTEXT_WINDOW = 128_000
OTHER_KEY_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
"""What the built-in providers read beside `PROVIDER_KEY_VARIABLES`."""
Vendor = Literal["anthropic", "openai", "google", "openrouter", "azure", "deepseek", "mistral"]


def nearest_effort(wanted: Effort, offered: tuple[Effort, ...]) -> Effort | None:
    """Return the offered effort that is closest to the wanted one, or `None` if none is offered."""
    return min(offered, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=None)


@attrs.frozen
class ModelSpec:
    """The facts of one model, as an entry of `models.json` gives them."""

    id: str = attrs.field(validator=min_len(1))
    context_window: int | None = attrs.field(default=None, validator=optional(gt(0)))
    max_tokens: int | None = attrs.field(default=None, validator=optional(gt(0)))
    """The most that it may write in one answer."""
    cost: Cost | None = None
    reasoning: bool | tuple[Effort, ...] | None = None
    """The efforts that it takes. Left out, any effort that is asked for is sent."""
    input: tuple[Literal["text", "image"], ...] = ("text", "image")
    description: str = ""
    """What it is good at, for the router."""

    @property
    def efforts(self) -> tuple[Effort, ...]:
        """The efforts that it is known to take."""
        if self.reasoning is True:
            return USUAL_EFFORTS
        return self.reasoning or ()

    def nearest_effort(self, effort: Effort | None) -> Effort | None:
        """Return the effort to send when this one is asked for."""
        if effort is None or self.reasoning is None:
            return effort
        return nearest_effort(effort, self.efforts)


@attrs.frozen
class Provider:
    """A server of models: where it is, what it speaks, and how it is logged in to."""

    name: str
    base_url: str
    api: Api = "openai-completions"
    api_key: str | None = attrs.field(default=None, repr=False)
    """A key, `$VARIABLE` or `!command`. Left out, the server needs none."""
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    models: tuple[ModelSpec, ...] = ()
    """The first is its default. With none listed, any id is taken."""
    max_concurrency: int | None = attrs.field(default=None, validator=optional(gt(0)))
    requests_per_minute: float | None = attrs.field(default=None, validator=optional(gt(0)))
    vendor: Vendor | None = None
    """Whose prices and dialect it has."""
    from_project: bool = False
    """A project chose its URL, so none of the user's keys may go there."""
    auth_header: bool = False
    """Whether the key is a token, which goes only in `Authorization: Bearer`, and not in the vendor's own header."""
    api_key_lifetime_ms: float = attrs.field(default=300_000, validator=ge(0))
    """For how long a key that a command has printed is used."""

    @property
    def key_command(self) -> str | None:
        """The shell command that prints its key, if it has one."""
        if self.api_key and self.api_key.startswith("!"):
            return self.api_key[1:]
        return None


def built_in() -> dict[str, Provider]:
    """Return the providers that need only a key, by name."""
    all_efforts: tuple[Effort, ...] = (*USUAL_EFFORTS, "xhigh", "max")

    def models(window: int, efforts: tuple[Effort, ...], *ids: str) -> tuple[ModelSpec, ...]:
        return tuple(ModelSpec(model_id, window, reasoning=efforts) for model_id in ids)

    claude = models(
        1_000_000, all_efforts, "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-fable-5-2"
    )
    gpt = models(1_050_000, all_efforts, "gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna")
    gemini = models(1_000_000, USUAL_EFFORTS, "gemini-3.8-flash", "gemini-3.1-pro-preview", "gemini-3.5-flash-lite")
    routed = models(
        1_000_000, all_efforts, "anthropic/claude-opus-5.6", "anthropic/claude-sonnet-5.6", "openai/gpt-6.1-sol"
    )
    anthropic = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    openai = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    google = "https://generativelanguage.googleapis.com/v1beta/openai"
    providers = (
        Provider("anthropic", anthropic, "anthropic-messages", models=claude, vendor="anthropic"),
        Provider("openai", openai, "openai-responses", models=gpt, vendor="openai"),
        Provider("gemini", google, models=gemini, vendor="google"),
        Provider("openrouter", "https://openrouter.ai/api/v1", models=routed, vendor="openrouter"),
    )
    by_name = {each.name: attrs.evolve(each, api_key=f"${each.name.upper()}_API_KEY") for each in providers}
    if _is_set("ANTHROPIC_AUTH_TOKEN") and not _is_set("ANTHROPIC_API_KEY"):
        by_name["anthropic"] = attrs.evolve(by_name["anthropic"], api_key="$ANTHROPIC_AUTH_TOKEN", auth_header=True)
    if _is_set("AZURE_OPENAI_ENDPOINT"):
        by_name["azure-openai"] = _azure_openai()
    return by_name


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def _azure_openai() -> Provider:
    """Return the provider that the variables of OpenAI's own SDK describe. There too a token comes before a key."""
    url = os.environ["AZURE_OPENAI_ENDPOINT"].strip()
    if _is_set("OPENAI_API_VERSION") and "?" not in url:
        url += "?" + urlencode({"api-version": os.environ["OPENAI_API_VERSION"].strip()})
    has_token = _is_set("AZURE_OPENAI_AD_TOKEN")
    key = "$AZURE_OPENAI_AD_TOKEN" if has_token else "$AZURE_OPENAI_API_KEY"
    return Provider("azure-openai", url, "openai-responses", key, vendor="azure", auth_header=has_token)


def with_file(
    known: Mapping[str, Provider], path: Path, data: Json, *, project: bool, warn: Callable[[str], None]
) -> dict[str, Provider]:
    """Return the known providers together with those of one `models.json`, or raise `InvalidConfig`.

    An entry for a known provider changes only what it names. But if a project's file sets the URL, the provider starts
    from nothing, so that none of the user's keys or headers go there. `warn` is told of each part that has no effect.
    """
    providers = dict(known)
    try:
        _check_keys(data, ["providers"], "the file")
        for name, written in from_json(data.get("providers", {}), dict[str, dict[str, Json]], "providers").items():
            name = name.lower()
            entry = without_pis_fields(written, f"providers.{name}", lambda warning: warn(f"{path}: {warning}"))
            if entry is None:
                providers.pop(name, None)  # The file meant its requests for another place than a known provider's.
                continue
            if project and str(entry.get("apiKey")).startswith("!"):
                raise InvalidInput(
                    f"providers.{name}.apiKey: a command could print your own keys, so only your models.json has one."
                )
            if project and "baseUrl" in entry:
                providers[name] = attrs.evolve(_parse(name, entry, None), from_project=True)
            else:
                providers[name] = _parse(name, entry, providers.get(name))
    except InvalidInput as error:
        raise InvalidConfig(f"{path}: {error}") from None
    return providers


def _parse(name: str, entry: dict[str, Json], base: Provider | None) -> Provider:
    """Return the provider that an entry describes. What it leaves out comes from `base`."""
    what = f"providers.{name}"
    if not re.fullmatch(r"[\w.-]+", name):
        raise InvalidInput(f"{what}: a provider's name has only letters, digits, dots, dashes and underscores.")
    fields = {camel(field): field for field in attrs.fields_dict(Provider) if field not in ("name", "from_project")}
    _check_keys(entry, list(fields), what)
    data = entry | {"name": name}
    if isinstance(entry.get("models"), list):
        data["models"] = [_model_entry(model, f"{what}.models") for model in entry["models"]]
    if base is not None:
        data.setdefault("baseUrl", base.base_url)
    given = from_json(data, Provider, what)
    if not _is_url(given.base_url):
        raise InvalidInput(f"{what}.baseUrl: expected a URL such as http://127.0.0.1:8080/v1.")
    if base is None:
        return given
    ids = {model.id for model in given.models}
    changes = {fields[key]: getattr(given, fields[key]) for key in entry if key in fields}
    changes["models"] = (*given.models, *(model for model in base.models if model.id not in ids))
    return attrs.evolve(base, **changes)


def _model_entry(model: Json, what: str) -> Json:
    """Return a model's entry as an object whose keys are all known. A bare id stands for `{"id": ...}`."""
    if isinstance(model, str):
        return {"id": model}
    if isinstance(model, dict):
        _check_keys(model, [*map(camel, attrs.fields_dict(ModelSpec)), "name"], what)
        _check_keys(model.get("cost"), [*map(camel, attrs.fields_dict(Cost))], f"{what}.cost")
    return model


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_keys(entry: Json, known: list[str], what: str) -> None:
    """Refuse an unknown key, so that a misspelt `apiKey` or `cost` does not pass as one that was left out."""
    if not isinstance(entry, dict):
        return
    for key in entry:
        if key not in known and key != "$schema":
            raise InvalidInput(f"{what} has no field named {key!r}.{did_you_mean(key, known)}")
