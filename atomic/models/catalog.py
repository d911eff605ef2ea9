"""The models that a runtime can use, by name."""

import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from atomic.models.chain import Chain, Link
from atomic.models.connections import Connections
from atomic.models.keys import ApiKeys, how_to_log_in
from atomic.models.outages import Outage
from atomic.models.prices import published
from atomic.models.protocol import Effort, Model
from atomic.models.providers import EFFORTS, USUAL_CONTEXT_WINDOW, ModelSpec, Provider, built_in, with_file
from atomic.models.rate_limits import Limits, RetryPolicy
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.records import Json
from atomic.values.secrets import PROVIDER_KEY_VARIABLES
from atomic.values.settings import Settings, agent_dir, read_config
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.models.http import HttpModel

AUTO = "auto"


@attrs.frozen
class ModelInfo:
    """A model that can be used now, as it is listed to users."""

    provider: str
    id: str
    full_id: str
    """`provider/id`."""
    is_current: bool
    """Whether it is the default model."""
    context_window: int
    available_thinking_levels: tuple[Effort, ...] = ()


class _Abilities(NamedTuple):
    context_window: int
    efforts: tuple[Effort, ...] = ()


def split_effort(name: str) -> tuple[str, Effort | None]:
    """Split the effort off `provider/id:effort`. Any other suffix is part of the id, as in `ollama/qwen3:8b`."""
    name = name.strip()
    stem, _, suffix = name.rpartition(":")
    for effort in EFFORTS:
        if stem and suffix.lower() == effort:
            return stem, effort
    return name, None


class Catalog:
    """Turns names into models, which share their providers' connections and limits.

    Args:
        settings: Where the default model, the retry policy and the folders with a `models.json` come from.
        api_keys: Keys by provider, which come before any other.
        models: A host program's own models. The first is the default.
        clock: Gives the time of day.
        warn: Is told of each part of a `models.json` that has no effect.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        api_keys: Mapping[str, str] | None = None,
        models: Sequence[Model] = (),
        clock: Callable[[], float] | None = None,
        warn: Callable[[str], None] = lambda _warning: None,
    ) -> None:
        self.settings = settings
        self._warn = warn
        self._clock = clock or time.time
        self._keys = ApiKeys(api_keys or {})
        self._host_default = models[0].name if models else None
        self._host_models = {model.name: model for model in reversed(models)}
        self._host_providers: dict[str, Provider] = {}
        self._files: list[Json] | None = None
        """The contents of each `models.json` from which `_providers` was made, or `None` if it must be made again."""
        self._providers: dict[str, Provider] = {}
        self._limits: dict[tuple[str, int | None, float | None], Limits] = {}
        self._http_models: dict[tuple[str, str, Effort | None], HttpModel] = {}
        self._outages: defaultdict[str, Outage] = defaultdict(Outage)
        self._connections = Connections()
        self.more_headers: Callable[[str, str], Awaitable[Mapping[str, str]]] | None = None
        """Is given the model's name and the request's label before each attempt. Its headers override a provider's."""

    def register(self, addition: Model | Provider) -> None:
        """Add a model or a provider, in place of any that has its name."""
        if isinstance(addition, Provider):
            self._host_providers[addition.name] = addition
            self._files = None
        else:
            self._host_models[addition.name] = addition

    def unregister(self, name: str) -> None:
        """Remove the model or provider that was registered under a name, if there is one."""
        self._host_models.pop(name, None)
        self._host_providers.pop(name, None)
        self._files = None

    def providers(self) -> Mapping[str, Provider]:
        """Return every provider, with or without a key. An edit to `models.json` shows at once."""
        self._refresh()
        return self._providers

    def available(self) -> list[ModelInfo]:
        """Return the models that have credentials, the default first."""
        self._refresh()
        usable = self._usable()
        current = next(iter(usable), None)
        try:
            if self._configured_default():
                default = self.resolve(None)
                current = default.name
                usable.setdefault(current, _Abilities(default.context_window))
        except (Blocked, InvalidInput):
            current = None
        infos = []
        for name, abilities in usable.items():
            provider, _, model_id = name.partition("/")
            info = ModelInfo(
                provider=provider,
                id=model_id,
                full_id=name,
                is_current=name == current,
                context_window=abilities.context_window,
                available_thinking_levels=abilities.efforts,
            )
            infos.append(info)
        return sorted(infos, key=lambda info: not info.is_current)

    def is_auto(self, model: str | Model | None) -> bool:
        """Return whether a stage with this `model` has its model chosen by `routing.choose`."""
        return (model or self._host_default or self._users_default()) == AUTO

    def resolve(self, model: str | Model | None, fallbacks: Sequence[str] = ()) -> Chain:
        """Return a model that retries and falls back by itself. `None` stands for the default model.

        A model whose key is missing is passed over for a fallback.

        Raises:
            InvalidInput: A name is not that of any model.
            Blocked: No model is configured, or none of these has a key.
        """
        self._refresh()
        if isinstance(fallbacks, str):
            raise InvalidInput(f"fallback_models is a list, such as [{fallbacks!r}].")
        first = self._default() if model is None or model == AUTO else model
        effort = split_effort(first)[1] if isinstance(first, str) else None
        links = {link.model.name: link for link in first.links} if isinstance(first, Chain) else {}
        missing_keys: list[Blocked] = []
        for wanted in (first, *fallbacks):
            try:
                link = self._link(wanted, effort)
                links.setdefault(link.model.name, link)
            except Blocked as blocked:
                missing_keys.append(blocked)
        if not links:
            raise missing_keys[0]
        return Chain(list(links.values()), self._retry_policy(), self._clock)

    def find(self, name: str) -> tuple[Provider, ModelSpec]:
        """Return the provider and the facts of a model that is served over HTTP, or raise `InvalidInput`."""
        providers = self._providers or self.providers()
        prefix, _, model_id = name.partition("/")
        provider = providers.get(prefix.lower())
        hint = ""
        if provider and model_id:
            for spec in provider.models:
                if spec.id == model_id:
                    return provider, spec
            if provider.vendor and (listing := published(provider.vendor, model_id)):
                return provider, ModelSpec(model_id, listing.context_window)
            if not provider.models or provider.vendor == "openrouter":
                return provider, ModelSpec(model_id)
            hint = f" To add it, list it under {provider.name!r} in {agent_dir() / 'models.json'}."
        known = list(self._host_models)
        known += [f"{each.name}/{spec.id}" for each in providers.values() for spec in each.models]
        with_this_id = [each for each in known if each.endswith(f"/{name}")]
        suggestion = did_you_mean(name, with_this_id or known)
        raise InvalidInput(f"There is no model {name!r}: a name is provider/id.{suggestion}{hint}")

    async def aclose(self) -> None:
        """Close the connections to every provider."""
        await self._connections.aclose()

    def _refresh(self) -> None:
        """Read each `models.json`, and make the providers again if one has changed."""
        users_path = agent_dir() / "models.json"
        paths = [folder / "models.json" for folder in reversed(self.settings.folders)]
        files = [read_config(path) for path in paths]
        if files == self._files:
            return
        providers = built_in() | self._host_providers
        for path, data in zip(paths, files, strict=True):
            providers = with_file(providers, path, data, project=path != users_path, warn=self._warn)
            if path == users_path:
                self._keys.users_providers = list(providers.values())
        self._keys.remember_all()
        self._providers = providers
        self._files = files
        self._http_models = {}

    def _retry_policy(self) -> RetryPolicy:
        return self.settings.get("retry", RetryPolicy, RetryPolicy())

    def _users_default(self) -> str:
        return os.environ.get("ATOMIC_MODEL", "").strip() or self.settings.get("defaultModel", str, "")

    def _configured_default(self) -> str | None:
        name = self._host_default or self._users_default()
        return name if name and name != AUTO else None

    def _default(self) -> str:
        if name := self._configured_default() or next(iter(self._usable()), None):
            return name
        raise Blocked(
            "no_model",
            f"No model is configured. Run `atomic login`, set one of {', '.join(PROVIDER_KEY_VARIABLES)}, "
            f"or list a server's models in {agent_dir() / 'models.json'}.",
        )

    def _usable(self) -> dict[str, _Abilities]:
        """Return each listed model that has credentials, by name."""
        usable = {}
        for provider in self._providers.values():
            if self._keys.suffice_for(provider):
                for spec in provider.models:
                    context_window = spec.context_window or USUAL_CONTEXT_WINDOW
                    usable[f"{provider.name}/{spec.id}"] = _Abilities(context_window, spec.efforts)
        for name, model in self._host_models.items():
            usable[name] = _Abilities(model.context_window)
        return usable

    def _link(self, wanted: str | Model, inherited_effort: Effort | None) -> Link:
        if isinstance(wanted, str):
            name, effort = split_effort(wanted)
            if name not in self._host_models:
                provider, spec = self.find(name)
                return self._http_link(provider, spec, effort or inherited_effort)
            wanted = self._host_models[name]
        elif not hasattr(wanted, "complete"):
            raise InvalidInput(f"A model is a name such as 'anthropic/claude-opus-5-6', not {wanted!r}.")
        return Link(wanted, self._limits_of(wanted.name.partition("/")[0]), self._outages[wanted.name])

    def _http_link(self, provider: Provider, spec: ModelSpec, effort: Effort | None) -> Link:
        from atomic.models.http import HttpModel  # A runtime with only its host's models never needs it.

        login_advice = how_to_log_in(provider)
        if not self._keys.suffice_for(provider):
            message = f"{provider.name}/{spec.id} needs a key. {login_advice}."
            raise Blocked("auth_required", message, backend=provider.name)
        effort = spec.nearest_effort(effort)
        key = (provider.name, spec.id, effort)
        if key not in self._http_models:
            self._http_models[key] = HttpModel(
                provider,
                spec,
                effort,
                keys=self._keys,
                connections=self._connections,
                stall_timeout=self._retry_policy().stall_timeout_ms / 1000,
                more_headers=self._more_headers,
            )
        limits = self._limits_of(provider.name, provider.max_concurrency, provider.requests_per_minute)
        model = self._http_models[key]
        return Link(model, limits, self._outages[model.name], effort, login_advice, lambda: model.dearer_above)

    async def _more_headers(self, model: str, label: str) -> Mapping[str, str]:
        return await self.more_headers(model, label) if self.more_headers else {}

    def _limits_of(self, provider: str, concurrency: int | None = None, per_minute: float | None = None) -> Limits:
        key = (provider, concurrency, per_minute)
        if key not in self._limits:
            self._limits[key] = Limits(concurrency, per_minute)
        return self._limits[key]
