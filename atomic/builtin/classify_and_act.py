"""Route by a structured result, and ask a person when the model is unsure."""

from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.classify_and_act import ACT, CLASSIFY, ROUTES
from atomic.builtin.shared import READ_ONLY, no_tools, record

NONE = "none of these"


# One category: when a request belongs to it, and what its agent is told to do.
@attrs.frozen
class Route:
    when: str
    do: str
    writes: bool = False
    """Whether its agent may change files and run commands."""


# The workflow's result: the chosen category, and its agent's answer.
@attrs.frozen
class Handled:
    category: str
    confidence: float
    asked: bool
    """Whether a person chose the category."""
    answer: str

    def __str__(self) -> str:
        return f"Handled as: {self.category}\n\n{self.answer}"


@workflow
async def classify_and_act(
    ctx: Context,
    prompt: Annotated[str, "The request"],
    routes: Annotated[dict[str, Route] | None, "For each category: when, do and writes"] = None,
    threshold: Annotated[float, "Below this confidence, from 0 to 1, a person chooses", Bounds(ge=0, le=1)] = 0.75,
) -> Handled:
    """Classify a request and route it. Ask a person when unsure."""
    routes = routes or {name: Route(*route) for name, route in ROUTES.items()}
    choices = [*routes, NONE]
    schema = record(
        reason={"type": "string"},
        category={"type": "string", "enum": choices},
        confidence={"type": "number", "minimum": 0, "maximum": 1},
    )
    categories = "\n".join(f"- {name}: {route.when}" for name, route in routes.items())
    question = CLASSIFY.format(request=prompt, categories=categories, none=NONE)
    guess = (await ctx.task("classify", question, schema=schema, tools=no_tools(ctx))).value

    category = guess["category"]
    unsure = category == NONE or guess["confidence"] < threshold
    if unsure:
        details = f"{prompt}\n\nThe model's guess is {category} ({guess['confidence']:.0%}): {guess['reason']}"
        category = await ctx.ui.select("What kind of request is this?", choices, name="category", details=details)
    if category == NONE:
        ctx.exit("skipped", reason="No route fits the request.")

    route = routes[category]
    tools = None if route.writes else READ_ONLY
    acted = await ctx.task(f"act-{category}", ACT.format(request=prompt, instructions=route.do), tools=tools)
    return Handled(category, guess["confidence"], asked=unsure, answer=acted.text)
