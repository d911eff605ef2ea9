"""`/workflow`: a verb for each operation of the table, and the pickers of workflows, inputs and runs."""

from collections.abc import Mapping, Sequence

import trio

from atomic.control.command_words import parse_operation, parse_run, split
from atomic.control.drawing import MARKS
from atomic.control.table import OPERATIONS, Operation
from atomic.control.views import RunView
from atomic.ui.chat.main import MainChat
from atomic.ui.runs import ago
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.dialogs import Deletion, Picker, Row, confirm
from atomic.ui.widgets.form import Form
from atomic.values.terminal import one_line

_VIEW_VERBS = {"connect": "Open a run's graph", "attach": "Open a stage's chat"}
_POLL_SECONDS = 2.0
_NO_LIMIT = 1 << 31


def verbs() -> dict[str, str]:
    """Return the verbs of `/workflow`, each with the first sentence of its help."""
    found = dict(_VIEW_VERBS)
    for operation in OPERATIONS.values():
        if not operation.streams and not operation.internal:
            found[operation.name] = _first_line(operation.doc).partition(". ")[0].removesuffix(".")
    return found


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def completions(chat: MainChat, words: Sequence[str]) -> Mapping[str, str]:
    """Return the verbs, workflows or runs that may follow `/workflow` and these words."""
    if chat.workflow_descriptions is None:
        chat.workflow_descriptions = {}
        chat.display.spawn(_discover_workflows, chat)
    if not words:
        return chat.workflow_descriptions | verbs()
    if len(words) > 1:
        return {}
    verb = words[0]
    first_argument = OPERATIONS[verb].positional[:1] if verb in OPERATIONS else []
    if verb in _VIEW_VERBS or first_argument == ["run_id"]:
        return {run_id: f"{run.view.name}, {run.view.status}" for run_id, run in reversed(chat.runs.items())}
    if first_argument == ["workflow"]:
        return chat.workflow_descriptions
    return {}


async def _discover_workflows(chat: MainChat) -> None:
    found = await (await chat.ready()).workflows.list_workflows()
    chat.workflow_descriptions = {each.name: _first_line(each.description) for each in found.workflows}
    chat.completion.update()


async def run_command(chat: MainChat, text: str) -> None:
    """Carry out `/workflow`. A first word that is no verb is the name of a workflow to run."""
    verb, *words = split(text) or ["run"]
    if verb in _VIEW_VERBS:
        run_id = words[0] if words else await _pick_run(chat)
        if run_id:
            await chat.open_run(run_id, " ".join(words[1:]) or None, pick_stage=verb == "attach")
    elif verb == "resume" and len(words) <= 1:
        await resume_or_inspect(chat, "".join(words))
    elif verb == "run":
        await _launch(chat, words)
    elif verb in verbs():
        await _call_operation(chat, OPERATIONS[verb], words)
    else:
        await _launch(chat, [verb, *words])


async def _call_operation(chat: MainChat, operation: Operation, words: list[str]) -> None:
    """Call an operation as the command line would, and show its reply. A missing run is asked for."""
    runtime = (await chat.ready()).workflows
    if not words and operation.positional[:1] == ["run_id"] and operation.name != "status":
        run_id = chat.active_run()
        if operation.name not in ("pause", "quit") or run_id not in runtime.hosted_runs():
            run_id = await _pick_run(chat)
        if not run_id:
            return
        words = [run_id]
    if operation.name == "diff":
        words = [*words, "--readable"]
    reply = await operation(runtime, **parse_operation(operation, words))
    if operation.name == "reload":
        chat.workflow_descriptions = None
    if operation.name == "delete":
        chat.runs.pop(reply.run_id, None)
    chat.tell(chat.options.render(reply), "output")


async def _launch(chat: MainChat, words: list[str]) -> None:
    """Start a workflow. The user picks one if none is named, and gets a form if no inputs, or too few, are given."""
    async with chat.launching:
        await _ask_and_launch(chat, words)


async def _ask_and_launch(chat: MainChat, words: list[str]) -> None:
    runtime = (await chat.ready()).workflows
    may_show_form = "--no-picker" not in words
    words = [word for word in words if word != "--no-picker"]
    name = words[0] if words else await _pick_workflow(chat)
    if not name:
        return
    workflow = runtime.find_workflow(name)
    options, inputs = parse_run(workflow, [name, *words[1:]], runtime.cwd)
    none_are_given = not inputs and "{}" not in words  # An empty object asks for the defaults.
    lacks_inputs = none_are_given or any(each.required and each.name not in inputs for each in workflow.inputs)
    all_are_known = inputs.keys() <= {each.name for each in workflow.inputs}  # If not, `run` names the mistake.
    if may_show_form and workflow.inputs and lacks_inputs and all_are_known:
        form = Form(chat.keys, workflow.name, _first_line(workflow.description), workflow.inputs, given=inputs)
        inputs = await chat.ask(form)
        if inputs is None:
            return
    run = await runtime.run(inputs=inputs, **options)
    if options.get("dry_run"):
        chat.tell(chat.options.render(run), "output")
    elif run.status == "pending":
        chat.tell(f"Run {run.run_id} is queued.")
    else:
        chat.note_news(run.run_id)


async def _pick_workflow(chat: MainChat) -> str | None:
    found = await chat.connection.acting.list_workflows()
    rows = [Row(each.name, each.name, _first_line(each.description)) for each in found.workflows]
    picker = Picker(chat.keys, "Run a workflow", rows, search=True)
    picker.captioned = True
    if found.diagnostics:
        picker.heading = [f"{len(found.diagnostics)} could not be loaded: /workflow list says why."]
    name: str | None = await chat.ask(picker)
    return name


def _row_of(run: RunView) -> Row:
    label = f"{MARKS[run.status]} {run.name}"
    if run.identity != run.run_id:
        label += f"  {run.identity}"
    error = run.error.message if run.error else ""
    facts = [run.status, run.progress, ago(run.started_at), one_line(run.summary or error)]
    detail = " · ".join(fact for fact in facts if fact)
    return Row(run.run_id, label, detail, style=STATUS_STYLES[run.status], below=run.run_id, search=run.summary or "")


async def _pick_run(chat: MainChat) -> str | None:
    """Return the id of the run that the user picks. Live runs come first."""
    runs = sorted(await chat.connection.runtime.list_runs(limit=1000), key=lambda run: not run.owner_pid)
    picker = Picker(chat.keys, "Runs", [_row_of(run) for run in runs], search=True, shown=5)
    picker.empty = "No run matches. /workflow starts one."
    run_id: str | None = await chat.ask(picker)
    return run_id


async def resume_or_inspect(chat: MainChat, selector: str) -> None:
    """Resume a run, or show its graph if it cannot be resumed. Without a selector, the user picks the run."""
    runtime = (await chat.ready()).workflows
    run_id = selector or await _pick_earlier_run(chat)
    if not run_id:
        return
    run = await runtime.get_run(run_id)
    has_paused_stage = any(node.status == "paused" for node in run.nodes)
    goes_on_by_itself = run.owner_pid and run.status in ("running", "waiting") and not has_paused_stage
    if not run.resumable or goes_on_by_itself:
        await chat.open_run(run.run_id)
    elif run.project == runtime.project or run.owner_pid:
        await runtime.resume(run.run_id)
    elif await chat.ask(confirm(chat.keys, "Fork", f"This run belongs to {run.project}. Fork it into this folder?")):
        await runtime.fork(run.run_id)


async def _pick_earlier_run(chat: MainChat) -> str | None:
    """Return the id of the stopped run that the user picks. The user may delete others on the way."""
    runtime = chat.connection.runtime

    def is_listed(run: RunView) -> bool:
        is_stopped = not run.owner_pid or (run.run_id in chat.runs and run.status == "paused")
        return is_stopped and (run.resumable or run.status in ("completed", "failed"))

    async def read_rows() -> list[Row]:
        return [_row_of(run) for run in await runtime.list_runs(limit=_NO_LIMIT) if is_listed(run)]

    async def keep_rows_fresh() -> None:
        pause = _POLL_SECONDS
        while True:
            await trio.sleep(pause)
            began = trio.current_time()
            picker.replace(await read_rows())
            pause = max(_POLL_SECONDS, 20 * (trio.current_time() - began))  # A huge journal is read less often.
            chat.display.refresh()

    picker = Picker(chat.keys, "Resume a run", await read_rows(), search=True, shown=6)
    picker.empty = "No earlier run matches."
    picker.deletable = True
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_rows_fresh)
        chosen: str | Deletion | None = await chat.ask(picker)
        while isinstance(chosen, Deletion):
            run_id = chosen.row.value
            if await chat.ask(confirm(chat.keys, "Delete", f"Delete run {run_id} and its conversations?")):
                chat.tell((await runtime.delete(run_id)).message)
                chat.runs.pop(run_id, None)
                picker.replace(await read_rows())
                picker.chosen = picker.chosen or 0
            chosen = await chat.ask(picker)
        nursery.cancel_scope.cancel()
    return chosen
