"""Which model answers: the option, a recorded change, or the router's recorded choice."""

from atomic.agent.account import HostAccount
from atomic.agent.desk import Desk
from atomic.agent.entries import ModelChanged, Routed, ThinkingChanged
from atomic.models.catalog import split_effort
from atomic.models.protocol import Effort, Model
from atomic.values.checking import check
from atomic.values.errors import Blocked
from atomic.values.records import from_json, to_json


class ModelChoice:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._catalog = desk, desk.services.catalog
        self._resolved: tuple[object, Model] | None = None
        given = desk.options.model
        self._option = given if given is None or isinstance(given, str) else getattr(given, "name", None)

    @property
    def _wanted(self) -> str | Model | None:
        change = self._desk.branch.model
        return change.model if change and self._option in (None, change.instead_of) else self._desk.options.model

    @property
    def effort(self) -> Effort | None:
        wanted = self._wanted
        named = split_effort(wanted)[1] if isinstance(wanted, str) else None
        return self._desk.branch.effort or named or self._desk.options.thinking

    def current(self) -> Model | None:
        """`None` until there is a model to be had. Raises `InvalidInput` for one that does not exist."""
        try:
            if self._unrouted:
                self._catalog.resolve(None, self._desk.options.fallback_models)
                return None
            return self._resolve()
        except Blocked:
            return None

    async def model(self) -> Model:
        if self._resolved is None or self._resolved[0] != self._state:
            if self._unrouted:
                await self._route()
            return self._resolve()
        return self._resolved[1]

    async def set_model(self, model: str) -> None:
        if not self._catalog.is_auto(check(model, str, "model")):
            self._catalog.resolve(model)
        await self._desk.record(ModelChanged(model, self._option))

    async def set_effort(self, effort: Effort) -> None:
        await self._desk.record(ThinkingChanged(check(effort, Effort, "thinking level")))

    @property
    def _unrouted(self) -> bool:
        return self._desk.branch.routing is None and self._catalog.is_auto(self._wanted)

    @property
    def _state(self) -> object:
        branch = self._desk.branch
        return branch.model, branch.effort, branch.routing

    def _resolve(self) -> Model:
        """A model remembers which fallback answered, so it is kept until the choice changes."""
        if self._resolved and self._resolved[0] == self._state:
            return self._resolved[1]
        wanted, effort, fallbacks = self._wanted, self.effort, self._desk.options.fallback_models
        if self._catalog.is_auto(wanted):
            from atomic.models import routing

            selection = from_json(self._desk.branch.routing, routing.Selection, "routing")
            model = routing.revalidate(self._catalog, selection, fallbacks, effort)
        else:
            if effort and (wanted is None or isinstance(wanted, str)):
                wanted = f"{split_effort(wanted or self._catalog.resolve(None).name)[0]}:{effort}"
            model = self._catalog.resolve(wanted, fallbacks)
        self._resolved = self._state, model
        return model

    async def _route(self) -> None:
        from atomic.models import routing

        desk = self._desk
        prompt = desk.branch.prompt.text if desk.branch.prompt else ""
        with desk.starting("choosing a model"):
            selection = await routing.choose(self._catalog, desk.options.name, prompt, account=HostAccount(desk))
        if selection.warning:
            desk.services.diagnose(desk.options.name, selection.warning)
        await desk.record(Routed(to_json(selection, compact=True)))
