"""A small plan, and agents that act on what their prompts say."""

import re
from pathlib import Path

from atomic.testing import call
from atomic.values.messages import AssistantMessage

PLAN = """\
title = "Implement search"
cwd = "."

[[handoffs]]
name = "requirements.md"
source = "./requirements.md"

[[nodes]]
type = "agent"
phase = "Discovery"
title = "Research"
instructions = "Study the search."
inputs = ["requirements.md"]
output = "research.md"

[[nodes]]
type = "agent"
phase = "Delivery"
title = "Implement"
instructions = "Build it."
inputs = ["research.md"]
output = "result.md"
"""


def node(title, *inputs, **more):
    fields = {"title": title, "instructions": "Do it.", "inputs": list(inputs), "output": f"{title}.md", **more}
    return "\n[[nodes]]\n" + "".join(f"{name} = {value!r}\n" for name, value in fields.items())


REVISED = PLAN.replace("Build it.", "Build it in SQL.") + node("Verify", "result.md")


def write_plan(text=PLAN, folder="."):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "requirements.md").write_text("Be fast.")
    Path(folder, "workflow.toml").write_text(text)
    return str(Path(folder, "workflow.toml"))


def told(request):
    """The two files that a prompt names: output and problem, or candidate and decision."""
    return re.findall(r"this file[^:\n]*: (\S+)", request.messages[0].text)


def acts(*moves):
    """One move for each reply, and then it ends its turn. A move may be a function of the two files."""

    def reply(request):
        made = sum(isinstance(message, AssistantMessage) for message in request.messages)
        move = moves[made] if made < len(moves) else "Done."
        return move(*told(request)) if callable(move) else move

    return reply


def writes(text, which=0):
    return lambda *files: call("write", path=files[which], content=text)


def shell(command):
    return lambda first, second: call("bash", command=command.format(first, second))


def submits(text):
    return acts(writes(text), call("submit"))


ASKS_FOR_PATCH = acts(writes("There is no index.", 1), call("patch_request"))


def replans(*candidates):
    def edit(text):
        def move(candidate, _):
            Path(candidate).write_text(text)
            return call("patch_apply")

        return move

    return acts(writes("Use SQL.", 1), *map(edit, candidates))


def results(model, stage):
    """What the stage's tools said."""
    last = [request for request in model.requests if request.label == stage][-1]
    return [message.text for message in last.messages if hasattr(message, "is_error")]
