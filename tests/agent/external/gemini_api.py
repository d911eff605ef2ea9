"""A scripted model behind Gemini's own API, which no model of Atomic's speaks."""

import contextlib
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from atomic.models.protocol import Request, ToolSpec
from atomic.testing.model import Failure, Reply
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult, UserMessage


def _message(role, part):
    match part:
        case {"functionResponse": result}:
            return ToolResult(result.get("id", ""), result["name"], (Text(json.dumps(result["response"])),))
        case {"functionCall": call}:
            return AssistantMessage((ToolCall(call.get("id", ""), call["name"], json.dumps(call["args"])),))
    return (AssistantMessage if role == "model" else UserMessage)((Text(part.get("text", "")),))


def _request(body):
    messages = [_message(content["role"], part) for content in body["contents"] for part in content["parts"]]
    declared = [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())]
    tools = [ToolSpec(each["name"], each["description"], each.get("parametersJsonSchema")) for each in declared]
    return Request("", messages, tools)


def _has_unanswered_calls(contents):
    def count(content, kind):
        return sum(kind in part for part in content["parts"])

    pairs = itertools.pairwise([*contents, {"parts": []}])
    return any(count(first, "functionCall") != count(second, "functionResponse") for first, second in pairs)


def _parts(reply):
    for part in reply.message("").content:
        if isinstance(part, ToolCall):
            yield {"functionCall": {"name": part.name, "args": json.loads(part.arguments)}}
        else:
            yield from ({"text": piece, "thought": isinstance(part, Thinking)} for piece in reply.pieces(part))


def _answer(parts, ended=None):
    candidate = {"content": {"role": "model", "parts": parts}}
    if not ended:
        return {"candidates": [candidate]}
    spent, thoughts = ended.usage, min(len(ended.thinking), ended.usage.output)
    usage = {
        "promptTokenCount": spent.input + spent.cache_read,
        "cachedContentTokenCount": spent.cache_read,
        "candidatesTokenCount": spent.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": spent.input + spent.cache_read + spent.output,
    }
    return {"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if ":countTokens" in self.path:
            return self._whole(200, {"totalTokens": len(str(body)) // 4})
        unanswered = _has_unanswered_calls(body["contents"])
        step = Failure(400, "A function call has no response.") if unanswered else self.server.model(_request(body))
        if isinstance(step, Failure):
            return self._whole(step.status, {"error": {"code": step.status, "message": step.message}})
        reply = step if isinstance(step, Reply) else Reply(step)
        if ":streamGenerateContent" not in self.path:
            return self._whole(200, _answer(list(_parts(reply)), reply))
        self._begin(200, "text/event-stream")
        for part in _parts(reply):
            self._event(_answer([part]))
        if reply.hang:
            self.rfile.read()  # Until the client goes.
        elif not reply.die:
            self._event(_answer([{"text": ""}], reply))

    def _begin(self, status, kind):
        self.send_response_only(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def _whole(self, status, body):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _event(self, body):
        self.wfile.write(f"data: {json.dumps(body)}\r\n\r\n".encode())


@contextlib.contextmanager
def serve_gemini(model):
    """`model` is a function of the request, as for `serve_model`. Each character of thinking is a token."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.model, server.url = model, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
