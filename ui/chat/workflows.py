"""`/workflow`: a verb for each operation of the table, and the pickers of workflows, inputs and runs."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import trio

from atomic.authoring.inputs import read_inputs
from atomic.control.drawing import MARKS
from atomic.control.table import OPERATIONS, Operation
from atomic.control.views import RunView
from atomic.ui.runs import ago
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.dialogs import Picker, Row, confirm
from atomic.ui.widgets.form import Form
from atomic.values.errors import InvalidInput
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.ui.chat.main import MainChat

_VIEWS = {"connect": "Open a run's graph", "attach": "Open a stage's chat"}
_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+(?!\S)""", re.DOTALL)
_BEFORE_JSON = re.compile(r"(?:[\w-]+=)?(?=[\[{])")
_POLL, _EVERY = 2.0, 1 << 31


def split(text: str) -> list[str]:
    """Words as a shell makes them, except that JSON needs no quotes around it."""
    words = []
    while text := text.lstrip():
        if start := _BEFORE_JSON.match(text):
            try:
                end = json.JSONDecoder().raw_decode(text, start.end())[1]
            except (ValueError, RecursionError):
                pass
            else:
                words.append(text[:end])
                text = text[end:]
                continue
        if not (word := _WORD.match(text)):
            raise InvalidInput(f"A quote is not closed in {one_line(text, 40)}")
        words += shlex.split(word[0])
        text = text[word.end() :]
    return words


def verbs() -> dict[str, str]:
    offered = (each for each in OPERATIONS.values() if not (each.streams or each.internal))
    table = {each.name: each.doc.partition("\n")[0].partition(". ")[0] for each in offered}
    return {name: about.removesuffix(".") for name, about in (_VIEWS | table).items()}


def offer(chat: "MainChat", words: Sequence[str]) -> Mapping[str, str]:
    async def discover() -> None:
        found = await (await chat.ready()).workflows.list_workflows()
        chat.workflow_names = {each.name: each.description.partition("\n")[0] for each in found.workflows}
        chat.completion.update()

    if chat.workflow_names is None:
        chat.workflow_names = {}
        chat.app.spawn(discover)
    if not words:
        return {**chat.workflow_names, **verbs()}
    takes = OPERATIONS[words[0]].positional[:1] if words[0] in OPERATIONS else ["run_id"] * (words[0] in _VIEWS)
    if len(words) == 1 and takes == ["run_id"]:
        return {run_id: f"{run.view.name}, {run.view.status}" for run_id, run in reversed(chat.runs.items())}
    return chat.workflow_names if len(words) == 1 and takes == ["workflow"] else {}


async def workflow(chat: "MainChat", text: str) -> None:
    """Run, watch and control workflows."""
    verb, *words = split(text) or ["run"]
    if verb in _VIEWS:
        if run_id := words[0] if words else await _pick_run(chat):
            await chat.app.connect(run_id, " ".join(words[1:]) or None, pick_stage=verb == "attach")
    elif verb == "resume" and len(words) <= 1:
        await history(chat, "".join(words))
    elif verb == "run" or verb not in verbs():
        await _launch(chat, words if verb == "run" else [verb, *words])
    else:
        await _operate(chat, OPERATIONS[verb], words)


async def _operate(chat: "MainChat", operation: Operation, words: list[str]) -> None:
    runtime = (await chat.ready()).workflows
    if not words and operation.positional[:1] == ["run_id"] and operation.name != "status":
        if not (run_id := (operation.name in ("pause", "quit") and chat.active_run()) or await _pick_run(chat)):
            return
        words = [run_id]
    if operation.name == "status":
        words = [word for word in words if word != "--all"]
    reply = await operation(runtime, **chat.app.options.parse(operation, words))
    if operation.name == "reload":
        chat.workflow_names = None
    if operation.name == "delete":
        chat.runs.pop(reply.run_id, None)
    chat.tell(chat.app.options.render(reply), "output")


async def _launch(chat: "MainChat", words: list[str]) -> None:
    runtime = (await chat.ready()).workflows
    if not words:
        found = await runtime.list_workflows()
        rows = [Row(each.name, each.name, each.description.partition("\n")[0]) for each in found.workflows]
        picker = Picker(chat.keys, "Run a workflow", rows, search=True)
        picker.captioned = True
        if found.diagnostics:
            picker.heading = [f"{len(found.diagnostics)} could not be loaded: /workflow list says why."]
        if not (chosen := await chat.ask(picker)):
            return
        words = [chosen]
    name, *rest = (word for word in words if word != "--no-picker")
    definition = runtime.host.registry().find(name, runtime.host.cwd)
    own = {each.name for each in definition.inputs}
    flags: list[str] = []
    given: list[str] = []
    while rest:  # A flag is the launch's own, unless the workflow has an input of that name.
        word = rest.pop(0)
        if not word.startswith("--") or word[2:].partition("=")[0].replace("-", "_") in own:
            given.append(word)
        else:
            flags += [word, *([rest.pop(0)] if rest and "=" not in word and word != "--queue" else [])]
    options = chat.app.options.parse(OPERATIONS["run"], [name, *flags])
    inputs = read_inputs(definition.inputs, given)
    missing = any(each.required and each.name not in inputs for each in definition.inputs)
    if definition.inputs and (missing or not given) and inputs.keys() <= own and "--no-picker" not in words:
        about = definition.description.partition("\n")[0]
        if (inputs := await chat.ask(Form(chat.keys, definition.name, about, definition.inputs, inputs))) is None:
            return
    run = await runtime.run(inputs=inputs, **options)
    if run.status == "pending":
        chat.tell(f"Run {run.run_id} is queued.")


def _row(run: RunView) -> Row:
    identity = "" if run.identity == run.run_id else f"  {run.identity}"
    about = one_line(run.summary or (run.error.message if run.error else ""))
    detail = " · ".join(filter(None, [run.status, run.progress, ago(run.started_at), about]))
    label = f"{MARKS[run.status]} {run.name}{identity}"
    return Row(run.run_id, label, detail, STATUS_STYLES[run.status], run.run_id, run.summary or "")


async def _pick_run(chat: "MainChat") -> Any:
    runs = sorted(await chat.app.runtime.list_runs(limit=1000), key=lambda run: not run.owner_pid)
    picker = Picker(chat.keys, "Runs", [_row(run) for run in runs], search=True, shown=5)
    picker.empty = "No run matches. /workflow starts one."
    return await chat.ask(picker)


async def history(chat: "MainChat", run_id: str) -> None:
    """Resume, inspect or delete earlier runs."""
    runtime = (await chat.ready()).workflows
    if not (run_id := run_id or await _pick_earlier(chat)):
        return
    run = await runtime.get_run(run_id)
    if not run.resumable or (run.owner_pid and run.status in ("running", "waiting")):
        await chat.app.connect(run.run_id)
    elif run.project == runtime.host.project or run.owner_pid:
        await runtime.resume(run.run_id)
    elif await chat.ask(confirm(chat.keys, "Fork", f"This run belongs to {run.project}. Fork it into this folder?")):
        await runtime.fork(run.run_id)


async def _pick_earlier(chat: "MainChat") -> Any:
    runtime = chat.app.runtime

    async def rows() -> list[Row]:
        runs = await runtime.list_runs(limit=_EVERY)
        idle = (run for run in runs if not run.owner_pid or (run.run_id in chat.runs and run.status == "paused"))
        return [_row(run) for run in idle if run.resumable or run.status in ("completed", "failed")]

    async def keep_fresh() -> None:
        pause = _POLL
        while True:
            await trio.sleep(pause)
            began = trio.current_time()
            picker.replace(await rows())
            pause = max(_POLL, 20 * (trio.current_time() - began))
            chat.app.refresh()

    picker = Picker(chat.keys, "Resume a run", await rows(), search=True, shown=6)
    picker.empty = "No earlier run matches."
    picker.actions["ctrl+d"] = "delete", lambda run_id: picker.finish((run_id,))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_fresh)
        while isinstance(chosen := await chat.ask(picker), tuple):
            if await chat.ask(confirm(chat.keys, "Delete", f"Delete run {chosen[0]} and its conversations?")):
                chat.tell((await runtime.delete(chosen[0])).message)
                chat.runs.pop(chosen[0], None)
                picker.replace(await rows())
                picker.chosen = picker.chosen or 0
        nursery.cancel_scope.cancel()
    return chosen
