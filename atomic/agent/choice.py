"""Decides which model answers: the one in the options, a recorded change, or the router's recorded choice."""

from collections.abc import Awaitable, Callable

from atomic.agent.entries import ModelChanged, Routed, ThinkingChanged
from atomic.agent.protocol import AgentOptions
from atomic.agent.recorder import ConversationRecorder
from atomic.models.catalog import Catalog, split_effort
from atomic.models.chain import Chain
from atomic.models.protocol import Effort, Model, RouterChoice
from atomic.values.checking import check
from atomic.values.errors import Blocked


def name_in_options(options: AgentOptions) -> str | None:
    """Return the name of the model that an agent's options give, if they give one."""
    if isinstance(options.model, str | None):
        return options.model
    return getattr(options.model, "name", None)


class ModelChoice:
    """The model and thinking level of one agent."""

    def __init__(
        self,
        options: AgentOptions,
        recorder: ConversationRecorder,
        catalog: Catalog,
        route: Callable[[str], Awaitable[RouterChoice]],
    ) -> None:
        """`route` asks the router to rank the models for a prompt. It is called once, and only for `model="auto"`."""
        self._options = options
        self._recorder = recorder
        self._catalog = catalog
        self._route = route
        self._model: Chain | None = None
        """A model remembers which of its fallbacks answered, so it is kept until the choice changes."""
        self._resolved_for: object = None
        self._name_in_options = name_in_options(options)

    @property
    def effort(self) -> Effort | None:
        """The thinking level: a recorded change, or else the one in the model's name, or else the option."""
        wanted = self._wanted
        in_name = split_effort(wanted)[1] if isinstance(wanted, str) else None
        return self._recorder.branch.effort or in_name or self._options.thinking

    def current(self) -> Model | None:
        """Return the model, or `None` until there is one to be had. Raises `InvalidInput` for an unknown name."""
        try:
            if self._needs_routing:
                self._catalog.resolve(None, self._options.fallback_models)  # This checks the fallbacks' names.
                return None
            return self._resolve()
        except Blocked:
            return None

    async def model(self) -> Chain:
        """Return the model for the next request, and first ask the router if it has not chosen yet."""
        if self._resolved_for != self._recorded_choice and self._needs_routing:
            prompt = self._recorder.branch.prompt
            selection = await self._route(prompt.text if prompt else "")
            await self._recorder.record(Routed(selection))
        return self._resolve()

    async def set_model(self, model: str) -> None:
        """Record a change of model. Raises `InvalidInput` for an unknown name."""
        check(model, str, "model")
        if not self._catalog.is_auto(model):
            self._catalog.resolve(model)
        await self._recorder.record(ModelChanged(model, instead_of=self._name_in_options))

    async def set_effort(self, effort: Effort) -> None:
        """Record a change of thinking level."""
        await self._recorder.record(ThinkingChanged(check(effort, Effort, "thinking level")))

    @property
    def _wanted(self) -> str | Model | None:
        change = self._recorder.branch.model
        if change and self._name_in_options in (None, change.instead_of):
            return change.model
        return self._options.model

    @property
    def _needs_routing(self) -> bool:
        return self._recorder.branch.selection is None and self._catalog.is_auto(self._wanted)

    @property
    def _recorded_choice(self) -> object:
        branch = self._recorder.branch
        return branch.model, branch.effort, branch.selection

    def _resolve(self) -> Chain:
        if self._model is None or self._resolved_for != self._recorded_choice:
            self._model = self._look_up()
            self._resolved_for = self._recorded_choice
        return self._model

    def _look_up(self) -> Chain:
        wanted = self._wanted
        effort = self.effort
        fallbacks = self._options.fallback_models
        selection = self._recorder.branch.selection
        if selection and self._catalog.is_auto(wanted):
            from atomic.models import routing

            return routing.revalidate(self._catalog, selection, fallbacks, effort)
        if effort and isinstance(wanted, str | None):
            name, _ = split_effort(wanted or self._catalog.resolve(None).name)
            wanted = f"{name}:{effort}"
        return self._catalog.resolve(wanted, fallbacks)
