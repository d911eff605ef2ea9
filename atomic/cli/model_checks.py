"""Checks one model with a few small real requests, which go the way that an agent's do."""

import base64
import contextlib
import io
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import PIL.Image
import trio

from atomic.agent.calls import arguments_of
from atomic.agent.services import Services
from atomic.agent.tools.protocol import ToolError
from atomic.agent.tools.structured import StructuredOutput
from atomic.authoring.discovery.registry import Registry
from atomic.cli.checks import Finding
from atomic.models.protocol import Delta, Model, Request, Retrying, ToolSpec
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.messages import AssistantMessage, Image, Message, Text, ToolResult, UserMessage
from atomic.values.settings import Settings, agent_dir
from atomic.values.terminal import one_line
from atomic.values.usage import NO_USAGE

_SETTINGS = {"retry": {"maxRetries": 1, "outageMs": 0, "stallTimeoutMs": 120_000}}
"""Somebody is waiting for the result, so a failure is reported and not waited out."""
_MOST_OUTPUT_TOKENS = 2048
"""This leaves room for reasoning before a short answer."""
_SYSTEM = "You are testing a connection. Do exactly what is asked, and be brief."
_FILLER = "This line only makes the prompt long enough to be cached.\n" * 400
"""About 5,000 tokens. Some models cache no prompt of under 4,096."""
_LOOK_UP = ToolSpec(
    "look_up",
    "Returns the code of a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_SUM = {
    "type": "object",
    "properties": {"sum": {"type": "integer"}, "terms": {"type": "array", "items": {"type": "integer"}}},
    "required": ["sum", "terms"],
}


class _ModelChecks:
    """The checks of one model. Each returns its finding, and raises `AtomicError` if its request fails."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._spent = NO_USAGE
        self._answers = 0
        self._pieces = 0
        """How many pieces the latest answer came in."""
        self._refusals: list[str] = []
        self._turn_with_call: tuple[UserMessage, AssistantMessage] | None = None

    async def _ask(
        self, *messages: Message, system: str = _SYSTEM, tools: Sequence[ToolSpec] = (), tool_choice: str = "auto"
    ) -> AssistantMessage:
        def count(event: Delta | Retrying) -> None:
            self._pieces = self._pieces + 1 if isinstance(event, Delta) else 0

        self._pieces = 0
        request = Request(system, messages, tools, tool_choice, _MOST_OUTPUT_TOKENS, label="doctor")
        answer = await self._model.complete(request, count)
        self._spent += answer.usage
        self._answers += 1
        self._refusals += [rejection.text for rejection in answer.rejections]
        return answer

    async def streaming(self) -> Finding:
        await self._ask(UserMessage.of("Count from 1 to 40, with spaces between the numbers."))
        if self._pieces > 1:
            return Finding("ok", f"{self._model.name} answered in {self._pieces} pieces.")
        fix = "A gateway may hold the stream back. If long answers stall, raise retry.stallTimeoutMs."
        return Finding("warning", f"{self._model.name} answered all at once.", fix)

    async def tool_call(self) -> Finding:
        question = UserMessage.of("Use look_up to find the code of Paris, then tell me the code.")
        answer = await self._ask(question, tools=[_LOOK_UP])
        if not answer.tool_calls:
            fix = "An agent needs tools. Turn on the server's support for them, or choose another model."
            return Finding("error", f"It called no tool, and said {_quoted(answer)}.", fix)
        call = answer.tool_calls[0]
        with contextlib.suppress(ToolError):
            if call.name == _LOOK_UP.name and "city" in arguments_of(call):
                self._turn_with_call = (question, answer)
                return Finding("ok", f"It called {call.name} with {one_line(call.arguments, 80)}.")
        return Finding(
            "error", f"It made a call that does not fit the tool: {call.name} {one_line(call.arguments, 80)}"
        )

    async def second_turn(self) -> Finding:
        if self._turn_with_call is None:
            return Finding("warning", "Not checked, because it takes a tool call.")
        question, called = self._turn_with_call
        code = str(1000 + secrets.randbelow(9000))
        results = [ToolResult(call.id, call.name, (Text(f"The code is {code}."),)) for call in called.tool_calls]
        answer = await self._ask(question, called, *results, tools=[_LOOK_UP])
        if code in answer.text:
            return Finding("ok", "It took its own call back, and read the result.")
        return Finding("error", f"The tool's result was {code}, but it said {_quoted(answer)}.")

    async def schema(self) -> Finding:
        result = StructuredOutput(_SUM)
        question = UserMessage.of(f"Add 2 and 3, and hand in the sum and its terms with {result.spec.name}.")
        answer = await self._ask(question, tools=[result.spec], tool_choice=result.spec.name)
        if not answer.tool_calls:
            return Finding("error", f"It handed in no result, and said {_quoted(answer)}.")
        try:
            result.value(arguments_of(answer.tool_calls[0]))
        except (InvalidInput, ToolError) as error:
            return Finding("error", f"Its result does not fit the schema: {error}")
        return Finding("ok", "Its result fits the schema.")

    async def image(self) -> Finding:
        file = io.BytesIO()
        PIL.Image.new("RGB", (64, 64), "yellow").save(file, "PNG")
        square = Image(base64.b64encode(file.getvalue()).decode(), "image/png")
        fix = 'If the model cannot see, give it "input": ["text"] in models.json.'
        try:
            answer = await self._ask(UserMessage((Text("What colour is this image? Answer in one word."), square)))
        except AtomicError as error:  # An agent can work without images, so this is no error.
            return Finding("warning", str(error), fix)
        if "yellow" in answer.text.lower():
            return Finding("ok", "It saw the colour of an image.")
        return Finding("warning", f"Of a yellow image it said {_quoted(answer)}.", fix)

    async def caching(self) -> Finding:
        system = f"{_SYSTEM}\n{_FILLER}"
        for word in ("one", "two"):
            usage = (await self._ask(UserMessage.of(f"Say the word {word}."), system=system)).usage
        total = usage.input + usage.cache_read + usage.cache_write
        if usage.cache_read:
            return Finding("ok", f"A repeated prompt had {usage.cache_read:,} of {total:,} tokens read from the cache.")
        fix = "Each turn may then pay for the whole conversation. For a gateway, name its vendor in models.json."
        return Finding("warning", f"A repeated prompt of {total:,} tokens was not read from a cache.", fix)

    async def options(self) -> Finding:
        if not self._refusals:
            return Finding("ok", "No part of a request had to be given up.")
        reasons = "\n".join(dict.fromkeys(self._refusals))
        return Finding("warning", f"Atomic changed its requests after these refusals:\n{reasons}")

    async def cost(self) -> Finding:
        spent = self._spent
        used = f"{self._answers} answers used {spent.tokens + spent.cache_read:,} tokens"
        if self._model.priced:
            return Finding("ok", f"{used}, and cost ${spent.cost:.4f}.")
        fix = f'To count cost and to use a cap on it, give the model a "cost" in {agent_dir() / "models.json"}.'
        return Finding("warning", f"{used}, at no known price.", fix)


def _quoted(answer: AssistantMessage) -> str:
    words = repr(one_line(answer.text, 80))
    return f"{words}, until its output limit cut it short" if answer.stop == "length" else words


async def check_model(name: str, report: Callable[[str, Finding], None]) -> None:
    """Run every check of a model, and report each finding with its check's name as soon as it is known."""
    async with trio.open_nursery() as nursery:
        try:
            settings = Settings.load(Path.cwd(), _SETTINGS)
            services = Services(settings, nursery, packages=Registry(settings).package_folders)
            async with contextlib.aclosing(services):
                await _run_checks(services.catalog.resolve(name), report)  # Extensions may have added its provider.
        except AtomicError as error:
            report("model", Finding("error", str(error)))
        nursery.cancel_scope.cancel()


async def _run_checks(model: Model, report: Callable[[str, Finding], None]) -> None:
    """Report on a model. Raises `AtomicError` if it cannot be used at all, which would fail each check alike."""
    checks = _ModelChecks(model)
    report("streaming", await checks.streaming())
    others: dict[str, Callable[[], Awaitable[Finding]]] = {
        "tools": checks.tool_call,
        "turns": checks.second_turn,
        "schema": checks.schema,
        "image": checks.image,
        "caching": checks.caching,
        "options": checks.options,
        "cost": checks.cost,
    }
    for name, check in others.items():
        try:
            report(name, await check())
        except AtomicError as error:
            report(name, Finding("error", str(error)))
