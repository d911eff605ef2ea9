"""A question's page, for someone who has the server's token or that question's signed link."""

import attrs
from starlette.responses import Response
from starlette.routing import Route

from atomic.actors.journal_writer import in_thread
from atomic.control.node_views import NodeView
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput, RunView
from atomic.notifications.links import ANSWER_PATH, DeadLink, QuestionLink, signing_key
from atomic.pages.changes import changes_of_review
from atomic.pages.reports import read_changes
from atomic.pages.steps import key_of
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunNotFoundError
from atomic.web.forms import AnswerForm
from atomic.web.site import Site
from atomic.web.visits import Visit, page_route

_CLOSED = "This question is no longer open. It has been answered, or its run has moved on."


@attrs.frozen
class _Asked:
    run: RunView
    gate: NodeView
    question: PendingInput


def question_routes(site: Site) -> list[Route]:
    """Return the two routes to a question. Only a POST answers, because chat apps fetch links to preview them."""
    return [
        page_route(site, "/runs/{run}/questions/{gate}", _with_token, ("GET", "POST")),
        page_route(site, ANSWER_PATH + "{link:path}", _with_link, ("GET", "POST"), needs_token=False),
    ]


async def _with_token(visit: Visit) -> Response:
    names = visit.request.path_params
    asked = await _open_question(visit.runtime, names["run"], names["gate"], visit.field("attempt"))
    return await _show_or_answer(visit, visit.runtime, asked)


async def _with_link(visit: Visit) -> Response:
    host = visit.site.runtime.host
    key = await in_thread(signing_key, host.store, host.project)
    link = QuestionLink.read(visit.request.path_params["link"], key, host.services.clock())
    runtime = visit.site.runtime.acting_as("user:link")
    return await _show_or_answer(
        visit, runtime, await _open_question(runtime, link.run_id, link.gate, str(link.attempt))
    )


async def _open_question(runtime: Runtime, run_id: str, gate_key: str, attempt: str) -> _Asked:
    """Return a gate's question. Raises `DeadLink` unless the gate is open, and if `attempt` is given, since then."""
    try:
        run = (await runtime.get_excerpt(run_id, last=0)).run
    except WorkflowRunNotFoundError:
        raise DeadLink(_CLOSED) from None
    questions = {question.prompt_id: question for question in run.awaiting_input}
    for gate in run.nodes:
        if key_of(gate.id) == gate_key and gate.id in questions and attempt in ("", str(gate.attempts)):
            return _Asked(run, gate, questions[gate.id])
    raise DeadLink(_CLOSED)


async def _show_or_answer(visit: Visit, runtime: Runtime, asked: _Asked) -> Response:
    form = AnswerForm(asked.question)
    if not visit.is_post:
        return await _show(visit, asked, form)
    run_id = asked.run.run_id
    try:
        await runtime.answer(run_id, form.answer(visit.fields), prompt_id=asked.question.prompt_id)
    except InvalidInput as error:
        return await _show(visit, asked, form, problem=str(error))
    hindrance = await _go_on(visit.site, runtime, run_id)
    if visit.viewer and not hindrance:
        return visit.redirect(f"runs/{run_id}")
    text = f"Your answer is recorded. {hindrance or 'The run goes on, and you can close this page.'}"
    return await visit.message("Answered", text, tone="paused" if hindrance else "completed")


async def _go_on(site: Site, runtime: Runtime, run_id: str) -> str | None:
    """See that a process has an answered run. Return why the run does not go on, if it does not."""
    standing = await runtime.get_standing(run_id)
    if standing.status in ("paused", "blocked", "failed") and not standing.is_final:
        return f"The run is {standing.status}, and goes on when it is resumed."
    if standing.is_final or standing.has_owner or await runtime.has_worker():
        return None
    try:
        await site.take_up(runtime, run_id)
    except AtomicError as error:
        return f"The run could not go on: {error}"
    return None


async def _show(visit: Visit, asked: _Asked, form: AnswerForm, problem: str | None = None) -> Response:
    runtime, question = visit.runtime, asked.question
    details = None if question.kind == "questionnaire" else question.details
    if question.kind == "review":
        diff = await runtime.review(asked.run.run_id, prompt_id=question.prompt_id)
        changes = await in_thread(changes_of_review, diff)
        details = str(details).partition(diff.summary()[0])[0] or None  # What follows only sums up the diff.
    else:
        changes = await read_changes(runtime.host, runtime.caller, asked.run)
    return await visit.page(
        "question.html",
        422 if problem else 200,
        run=asked.run,
        gate=asked.gate,
        question=question,
        details=details,
        changes=changes,
        form=form,
        sent=visit.fields,
        problem=problem,
    )
