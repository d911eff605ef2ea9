"""The models that a runtime can use, by name."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from atomic.models.chain import Chain, Link
from atomic.models.connections import Connections
from atomic.models.keys import Keys, how_to_log_in
from atomic.models.prices import published
from atomic.models.protocol import Effort, Model
from atomic.models.providers import EFFORTS, USUAL_CONTEXT_WINDOW, ModelSpec, Provider, built_in, with_file
from atomic.models.rate_limits import Limits, RetryPolicy
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.records import Json
from atomic.values.secrets import PROVIDER_KEY_VARIABLES
from atomic.values.settings import Settings, agent_dir, read_config
from atomic.values.spelling import did_you_mean

AUTO = "auto"


@attrs.frozen
class ModelInfo:
    provider: str
    id: str
    full_id: str
    is_current: bool
    context_window: int
    available_thinking_levels: tuple[Effort, ...] = ()


def split_effort(name: str) -> tuple[str, Effort | None]:
    """Any other suffix is part of the id, as in `ollama/qwen3:8b`."""
    stem, _, suffix = name.strip().rpartition(":")
    return next(((stem, effort) for effort in EFFORTS if stem and effort == suffix.lower()), (name.strip(), None))


class Catalog:
    def __init__(
        self, settings: Settings, *, api_keys: Mapping[str, str] | None = None, models: Sequence[Model] = ()
    ) -> None:
        self.settings = settings
        self._keys = Keys(api_keys or {})
        self._hosts_default = models[0].name if models else None
        self._models = {model.name: model for model in reversed(models)}
        self._registered: dict[str, Provider] = {}
        self._read: list[Json] | None = None
        self._providers: dict[str, Provider] = {}
        self._limits: dict[tuple[object, ...], Limits] = {}
        self._served: dict[tuple[str, str, Effort | None], Model] = {}
        self._connections = Connections()
        self.more_headers: Callable[[str, str], Awaitable[Mapping[str, str]]] | None = None
        """Given the model's name and the request's label before each attempt. It overrides a provider's headers."""

    def register(self, addition: Model | Provider) -> None:
        """Adds a model or a provider, in place of any that has its name."""
        if isinstance(addition, Provider):
            self._registered[addition.name] = addition
            self._read = None
        else:
            self._models[addition.name] = addition

    def unregister(self, name: str) -> None:
        self._models.pop(name, None)
        self._registered.pop(name, None)
        self._read = None

    def providers(self) -> Mapping[str, Provider]:
        """Every provider, with or without a key. An edit to `models.json` shows at once."""
        users = agent_dir() / "models.json"
        paths = [folder / "models.json" for folder in reversed(self.settings.folders)]
        if (read := [read_config(path) for path in paths]) != self._read:
            providers = built_in() | self._registered
            for path, data in zip(paths, read, strict=True):
                providers = with_file(providers, path, data, project=path != users)
                if path == users:
                    self._keys.users_providers = list(providers.values())
            self._keys.remember()
            self._providers, self._read, self._served = providers, read, {}
        return self._providers

    def available(self) -> list[ModelInfo]:
        """The models that have credentials, the default first."""
        self.providers()
        found = self._usable()
        try:
            default = self.resolve(None) if self._configured() else None
        except (Blocked, InvalidInput):
            current = None
        else:
            current = default.name if default else next(iter(found), None)
            if default:
                found.setdefault(default.name, (default.context_window, ()))
        infos = [
            ModelInfo(*name.partition("/")[::2], name, name == current, window, efforts)
            for name, (window, efforts) in found.items()
        ]
        return sorted(infos, key=lambda info: not info.is_current)

    def is_auto(self, model: str | Model | None) -> bool:
        """Whether a stage with this `model` has its model chosen by `routing.choose`."""
        return (model or self._hosts_default or self._setting()) == AUTO

    def resolve(self, model: str | Model | None, fallbacks: Sequence[str] = ()) -> Chain:
        """A model that retries and falls back by itself. One whose key is missing is passed over for a fallback."""
        self.providers()
        if isinstance(fallbacks, str):
            raise InvalidInput(f"fallback_models is a list, such as [{fallbacks!r}].")
        first = self._default() if model is None or model == AUTO else model
        effort = split_effort(first)[1] if isinstance(first, str) else None
        links = {link.model.name: link for link in first.links} if isinstance(first, Chain) else {}
        missing: list[Blocked] = []
        for wanted in (first, *fallbacks):
            try:
                link = self._link(wanted, effort)
                links.setdefault(link.model.name, link)
            except Blocked as blocked:
                missing.append(blocked)
        if not links:
            raise missing[0]
        return Chain(list(links.values()), self._policy())

    async def aclose(self) -> None:
        await self._connections.aclose()

    def _policy(self) -> RetryPolicy:
        return self.settings.get("retry", RetryPolicy, RetryPolicy())

    def _setting(self) -> str:
        return os.environ.get("ATOMIC_MODEL", "").strip() or self.settings.get("defaultModel", str, "")

    def _configured(self) -> str | None:
        name = self._hosts_default or self._setting()
        return name if name and name != AUTO else None

    def _default(self) -> str:
        if name := self._configured() or next(iter(self._usable()), None):
            return name
        raise Blocked(
            "no_model",
            f"No model is configured. Run `atomic login`, set one of {', '.join(PROVIDER_KEY_VARIABLES)}, "
            f"or list a server's models in {agent_dir() / 'models.json'}.",
        )

    def _usable(self) -> dict[str, tuple[int, tuple[Effort, ...]]]:
        """The context window and the efforts of each listed model that has credentials."""
        listed = {
            f"{provider.name}/{spec.id}": (spec.context_window or USUAL_CONTEXT_WINDOW, spec.efforts)
            for provider in self._providers.values()
            if self._keys.suffice_for(provider)
            for spec in provider.models
        }
        return listed | {name: (model.context_window, ()) for name, model in self._models.items()}

    def _link(self, wanted: str | Model, inherited: Effort | None) -> Link:
        if isinstance(wanted, str):
            name, effort = split_effort(wanted)
            if name not in self._models:
                return self._served_link(*self.find(name), effort or inherited)
            wanted = self._models[name]
        elif not hasattr(wanted, "complete"):
            raise InvalidInput(f"A model is a name such as 'anthropic/claude-opus-5-6', not {wanted!r}.")
        return Link(wanted, self._shared(wanted.name.partition("/")[0]))

    def _served_link(self, provider: Provider, spec: ModelSpec, effort: Effort | None) -> Link:
        from atomic.models.http import HttpModel

        login = how_to_log_in(provider)
        if not self._keys.suffice_for(provider):
            raise Blocked("auth_required", f"{provider.name}/{spec.id} needs a key. {login}.")
        effort = spec.nearest(effort)
        if (key := (provider.name, spec.id, effort)) not in self._served:
            stall = self._policy().stall_timeout_ms / 1000
            self._served[key] = HttpModel(provider, spec, effort, self._keys, self._connections, stall, self._headers)
        limits = self._shared(provider.name, provider.max_concurrency, provider.requests_per_minute)
        return Link(self._served[key], limits, effort, login)

    async def _headers(self, model: str, label: str) -> Mapping[str, str]:
        return await self.more_headers(model, label) if self.more_headers else {}

    def _shared(self, provider: str, concurrency: int | None = None, per_minute: float | None = None) -> Limits:
        if (key := (provider, concurrency, per_minute)) not in self._limits:
            self._limits[key] = Limits(concurrency, per_minute)
        return self._limits[key]

    def find(self, name: str) -> tuple[Provider, ModelSpec]:
        """The provider and the facts of a model that is served over HTTP."""
        providers = self._providers or self.providers()
        prefix, _, model_id = name.partition("/")
        hint = ""
        if model_id and (provider := providers.get(prefix.lower())):
            if spec := next((spec for spec in provider.models if spec.id == model_id), None):
                return provider, spec
            listing = provider.vendor and published(provider.vendor, model_id)
            if listing or not provider.models or provider.vendor == "openrouter":
                return provider, ModelSpec(model_id, listing.context_window if listing else None)
            hint = f" To add it, list it under {provider.name!r} in {agent_dir() / 'models.json'}."
        known = [*self._models, *(f"{each.name}/{spec.id}" for each in providers.values() for spec in each.models)]
        known = [full for full in known if full.endswith(f"/{name}")] or known
        raise InvalidInput(f"There is no model {name!r}: a name is provider/id.{did_you_mean(name, known)}{hint}")
