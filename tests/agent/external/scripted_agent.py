"""An ACP agent that acts out the turns in script.json, and logs what it is sent to heard.jsonl.

With `--official` it runs on the agent-client-protocol package, which checks every message and is slow to import.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())
CHOICES = [
    {"optionId": f"{kind}!", "name": kind, "kind": kind}
    for kind in SCRIPT.get("choices", ("allow_always", "reject_once", "allow_once"))
]
MODELS = [{"value": name, "name": name} for name in ("big", "small")]


class Refusal(Exception):
    pass


def log(what, **data):
    with (FOLDER / "heard.jsonl").open("a") as file:
        print(json.dumps({"what": what, "pid": os.getpid(), **data}), file=file)


def model_options(current):
    option = {"id": "m", "name": "Model", "category": "model", "type": "select", "options": MODELS}
    return {"configOptions": [option | {"currentValue": current}]}


class Actor:
    async def answer(self, method, params):
        if method == "session/prompt":
            return await self.turn(params["prompt"][0]["text"])
        log(method, params=params)
        match method:
            case "initialize":
                log("environment", values=dict(os.environ))
                return {"protocolVersion": 1, "agentCapabilities": {"loadSession": SCRIPT.get("loads", True)}}
            case "session/load" if SCRIPT.get("forgets"):
                raise Refusal(*SCRIPT["forgets"])
            case "session/new" | "session/load":
                self.session, self.servers = params.get("sessionId") or uuid.uuid4().hex, params["mcpServers"]
                await self.say("Replayed words.")
                return model_options("big") | ({} if "sessionId" in params else {"sessionId": self.session})
            case "session/set_config_option":
                return model_options(params["value"])
            case "session/cancel":
                self.cancelled.set()
        return {}

    async def turn(self, text):
        heard = (FOLDER / "heard.jsonl").read_text().count('"what": "prompt"')
        self.cancelled, self.ending = asyncio.Event(), {"stopReason": "end_turn"}
        log("prompt", text=text)
        for action, *arguments in SCRIPT["turns"][heard]:
            await getattr(self, action)(*arguments)
            if self.cancelled.is_set():
                return self.ending | {"stopReason": "cancelled"}
        return self.ending

    async def say(self, text):
        await self.update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})

    async def cost(self, dollars):
        cost = {"amount": dollars, "currency": "USD"}
        await self.update({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost})

    async def end(self, fields):
        self.ending |= fields

    async def act(self, kind, given, path=None, title="Work"):
        call = {"toolCallId": uuid.uuid4().hex, "title": title, "kind": kind, "rawInput": given}
        call |= {"locations": [{"path": path}] if path else []}
        await self.update({"sessionUpdate": "tool_call", "status": "pending", **call})
        choice = (await self.permit(call))["outcome"].get("optionId")
        log("permission", input=given, choice=choice)
        await self.finish(call, choice == "allow_once!", "It ran.")

    async def shell(self, command):
        call = {"toolCallId": uuid.uuid4().hex, "title": "Run", "kind": "execute", "rawInput": {"command": command}}
        await self.update({"sessionUpdate": "tool_call", "status": "pending", **call})
        assert (await self.permit(call))["outcome"]["optionId"] == "allow_once!"
        output = subprocess.getoutput(command)
        log("output", text=output)
        await self.finish(call, True, output)

    async def unasked(self, command):
        log("output", text=subprocess.getoutput(command))

    async def finish(self, call, ok, text):
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        ending = {"toolCallId": call["toolCallId"], "status": "completed" if ok else "failed", "content": content}
        await self.update({"sessionUpdate": "tool_call_update", **ending})

    async def tool(self, name, arguments):
        (server,) = self.servers
        call = {"toolCallId": uuid.uuid4().hex, "title": f"mcp__{server['name']}__{name}", "rawInput": arguments}
        await self.update({"sessionUpdate": "tool_call", "status": "pending", **call})
        assert (await self.permit(call))["outcome"]["optionId"] == "allow_once!"
        relay = await asyncio.create_subprocess_exec(server["command"], *server["args"], stdin=-1, stdout=-1)
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        relay.stdin.write(json.dumps(request).encode() + b"\n")
        result = json.loads(await relay.stdout.readline())["result"]
        relay.stdin.close()
        await self.finish(call, not result["isError"], result["content"][0]["text"])

    async def wait(self, file=None):
        log("waiting")
        while not (self.cancelled.is_set() or (file and (FOLDER / file).exists())):
            await asyncio.sleep(0.01)

    async def spawn(self):
        log("child", child=subprocess.Popen(["sleep", "600"]).pid)

    async def refuse(self, code, message):
        raise Refusal(code, message)

    async def complain(self, words):
        print(words, file=sys.stderr, flush=True)

    async def die(self):
        os._exit(7)


class Plain(Actor):
    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    async def update(self, update):
        self.send(method="session/update", params={"sessionId": self.session, "update": update})

    async def permit(self, call):
        self.reply = asyncio.Future()
        params = {"sessionId": self.session, "toolCall": call, "options": CHOICES}
        self.send(id=next(self.ids), method="session/request_permission", params=params)
        return await self.reply

    async def handle(self, message):
        try:
            reply = {"result": await self.answer(message["method"], message["params"])}
        except Refusal as refusal:
            reply = {"error": dict(zip(("code", "message"), refusal.args, strict=True))}
        if "id" in message:
            self.send(id=message["id"], **reply)

    async def run(self):
        self.ids = itertools.count()
        async with asyncio.TaskGroup() as tasks:
            while line := await asyncio.to_thread(sys.stdin.readline):
                if "method" in (message := json.loads(line)):
                    tasks.create_task(self.handle(message))
                else:
                    self.reply.set_result(message["result"])


def official():
    import acp
    from acp import schema

    def plain(value):
        return json.loads(json.dumps(value, default=lambda model: model.model_dump(by_alias=True, exclude_none=True)))

    class Official(Actor):
        def on_connect(self, client):
            self.client = client

        async def update(self, update):
            notification = schema.SessionNotification.model_validate({"sessionId": self.session, "update": update})
            await self.client.session_update(session_id=self.session, update=notification.update)

        async def permit(self, call):
            options = [schema.PermissionOption.model_validate(each) for each in CHOICES]
            call = schema.ToolCallUpdate.model_validate(call)
            return plain(await self.client.request_permission(session_id=self.session, tool_call=call, options=options))

        async def reply(self, kind, method, **params):
            try:
                return kind.model_validate(await self.answer(method, plain(params)))
            except Refusal as refusal:
                raise acp.RequestError(*refusal.args) from None

        async def initialize(self, protocol_version, **_):
            return await self.reply(acp.InitializeResponse, "initialize")

        async def new_session(self, cwd, mcp_servers, **_):
            return await self.reply(acp.NewSessionResponse, "session/new", mcpServers=mcp_servers)

        async def load_session(self, cwd, session_id, mcp_servers, **_):
            return await self.reply(
                acp.LoadSessionResponse, "session/load", sessionId=session_id, mcpServers=mcp_servers
            )

        async def set_session_mode(self, session_id, mode_id, **_):
            return await self.reply(acp.SetSessionModeResponse, "session/set_mode", modeId=mode_id)

        async def set_config_option(self, config_id, session_id, value, **_):
            return await self.reply(acp.SetSessionConfigOptionResponse, "session/set_config_option", value=value)

        async def prompt(self, session_id, prompt, **_):
            return await self.reply(acp.PromptResponse, "session/prompt", prompt=prompt)

        async def cancel(self, session_id, **_):
            await self.answer("session/cancel", {})

    return acp.run_agent(Official())


asyncio.run(official() if "--official" in sys.argv else Plain().run())
