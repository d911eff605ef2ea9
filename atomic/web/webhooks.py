"""`POST /hooks/NAME`. Nothing of a delivery is parsed, or reaches the workflow's code, until its secret is proved."""

import hashlib
import hmac
import json
import os
from urllib.parse import parse_qs

import attrs
import trio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from atomic.control.host import Host
from atomic.triggers.kinds import Launch, Webhook, WebhookEvent
from atomic.triggers.starting import FunctionFailed, Starter, call_function
from atomic.triggers.table import ActiveTrigger, Triggers, secret_of
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput, NotStorable
from atomic.values.records import Json
from atomic.values.secrets import error_text
from atomic.web.site import Site

_DELIVERY_IDS = ("x-github-delivery", "idempotency-key", "webhook-id")
_WINDOW_SECONDS = 1.0
_PROOFS = (b"authorization", b"x-hub-signature-256")
_UNPROVED = "Sign the body with the webhook's secret in X-Hub-Signature-256, or send `Authorization: Bearer SECRET`."


class _Refused(Exception):
    """A delivery starts no run, for a reason that its sender is told."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message


def webhook_route(site: Site) -> Route:
    """Return the route of all the project's webhooks, and report those that lack their secret."""
    host = site.runtime.host
    for active in host.feature(Triggers).webhooks.values():
        if not secret_of(active.trigger):
            host.services.diagnose(active.name, f"It takes no delivery, because {active.trigger.secret} is not set.")
    return Route("/hooks/{name}", _Receiver(host).receive, methods=["POST"])


class _Receiver:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._starter = host.feature(Starter)
        self._counts: dict[str, tuple[float, int]] = {}
        """For each webhook, when its current second began, and its deliveries since."""
        self._last_problem: dict[str, str] = {}

    async def receive(self, request: Request) -> JSONResponse:
        """Answer one delivery. Only 202 says that it has a run."""
        try:
            run_id = await self._deliver(request)
        except _Refused as refusal:
            headers = {}
            if refusal.status in (429, 503):
                headers["Retry-After"] = "1" if refusal.status == 429 else "30"
            elif refusal.status == 401:
                headers["WWW-Authenticate"] = "Bearer"
            return JSONResponse({"error": refusal.message}, refusal.status, headers)
        return JSONResponse({"runId": run_id}, 202 if run_id else 200)

    async def _deliver(self, request: Request) -> str | None:
        active = self._host.feature(Triggers).webhooks.get(request.path_params["name"])
        if active is None:
            raise _Refused(404, "This server has no such webhook.")
        body = await _proved_body(request, secret_of(active.trigger))
        self._count(active.name)
        headers = Headers(raw=[(name, value) for name, value in request.headers.raw if name not in _PROOFS])
        event = WebhookEvent(_parsed(body, headers), headers)
        try:
            return await self._start(active, event, _delivery_id(body, headers))
        except AtomicError as error:
            problem = error_text(str(error))
            if problem != self._last_problem.get(active.name):
                self._last_problem[active.name] = problem
                self._host.services.diagnose(active.name, problem)
            raise _Refused(_status_for(error), problem) from None

    def _count(self, name: str) -> None:
        now = trio.current_time()
        began, count = self._counts.get(name, (now, 0))
        if now - began >= _WINDOW_SECONDS:
            began, count = now, 0
        if count >= limits.WEBHOOKS_PER_SECOND:
            raise _Refused(429, f"A webhook takes at most {limits.WEBHOOKS_PER_SECOND:,} deliveries a second.")
        self._counts[name] = (began, count + 1)

    async def _start(self, active: ActiveTrigger[Webhook], event: WebhookEvent, delivery_id: str | None) -> str | None:
        self._starter.check_trust()
        asked = await call_function(active.trigger.fn, event, seconds=limits.WEBHOOK_SECONDS)
        if asked is None:
            return None
        if not isinstance(asked, Launch):
            raise FunctionFailed(f"A webhook's function must return a Launch or None, not {type(asked).__name__}.")
        if asked.key is None and delivery_id:
            asked = attrs.evolve(asked, key=f"webhook:{active.trigger.name}:{delivery_id}")
        return await self._starter.start(active, asked)


def _delivery_id(body: bytes, headers: Headers) -> str | None:
    """Return what a redelivery has in common with the first delivery, and with no other, if the sender gives that."""
    if "x-gitea-delivery" in headers:  # Gitea gives each redelivery a new id, also in GitHub's header.
        return f"{headers.get('x-gitea-event-type', '')}:{hashlib.sha256(body).hexdigest()}"
    return next(filter(None, map(headers.get, _DELIVERY_IDS)), None)


def _status_for(error: AtomicError) -> int:
    if isinstance(error, InvalidInput | NotStorable):
        return 422
    return 500 if isinstance(error, FunctionFailed) else 503


async def _proved_body(request: Request, secret: str) -> bytes:
    """Return a request's body if its sender has the secret. Without a signature, a wrong token's body is not read."""
    if not secret:
        raise _Refused(503, "The server has no secret for this webhook.")
    key = os.fsencode(secret)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), key):
        return await _read_body(request)
    if signature := request.headers.get("x-hub-signature-256"):
        body = await _read_body(request)
        expected = f"sha256={hmac.digest(key, body, 'sha256').hex()}"
        if hmac.compare_digest(signature.encode("latin-1").lower(), expected.encode()):
            return body
    raise _Refused(401, _UNPROVED)


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    with trio.move_on_after(limits.WEBHOOK_SECONDS):
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.WEBHOOK_BODY_BYTES:
                    raise _Refused(413, f"A webhook's body may have at most {limits.WEBHOOK_BODY_BYTES >> 20} MiB.")
        except ClientDisconnect:
            raise _Refused(400, "The body ended early.") from None
        return bytes(body)
    raise _Refused(408, f"The body did not arrive within {limits.WEBHOOK_SECONDS:g} seconds.")


def _parsed(body: bytes, headers: Headers) -> Json:
    """Return a body's JSON. By default, GitHub sends that as the one field of a form."""
    try:
        if body.startswith(b"payload=") and "x-www-form-urlencoded" in headers.get("content-type", ""):
            return json.loads(parse_qs(body.decode(), keep_blank_values=True)["payload"][0])
        return json.loads(body) if body else None
    except (ValueError, RecursionError) as error:
        raise _Refused(400, f"The body is not JSON: {error}") from None
