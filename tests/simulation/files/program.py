"""A workflow of generated writing calls, and a model of the files that says who wrote what.

Each shared file has a line for each author, far enough apart to merge. Every call gives the same files and the same
result however often it is repeated, and reads only what the user writes, so a fork can be compared with a fresh run.
"""

import json
import os
import re
import signal
from pathlib import Path

from atomic import workflow
from atomic.testing import call

AUTHORS = ("a", "user", "b")
SHARED = ("one.txt", "deep/two words.txt", "crlf.txt")
IGNORE_LISTS = ("private\n", "notes\n", "")


def shared_text(path, tokens):
    lines = []
    for author in AUTHORS:
        lines += [f"{author}={tokens[author]};", *(f"after {author} {number}" for number in range(7))]
    return "".join(line + ("\r\n" if path == "crlf.txt" else "\n") for line in lines).encode()


class Files:
    """What the folder should hold."""

    def __init__(self):
        self.tokens = {path: dict.fromkeys(AUTHORS, "first") for path in SHARED}
        self.whole = {".gitignore": b"private\n", "a-old": b"a\n" * 9, "b-old": b"b\n" * 9, "a-0": b"first"}

    def tree(self):
        return {path: shared_text(path, tokens) for path, tokens in self.tokens.items()} | self.whole

    def do(self, author, action):
        path, token = action.get("path"), action["token"]
        match action["do"]:
            case "line":
                self.tokens[path][author] = token
            case "put" | "agent_writes":
                self.whole[path] = token.encode()
            case "ignore":
                self.whole[path] = action["text"].encode()
            case "binary":
                self.whole[path] = b"\0" + token.encode()
            case "script":
                self.whole[path] = ("executable", token.encode())
            case "link":
                self.whole[path] = ("link", token.encode())
            case "delete":
                self.whole.pop(path, None)
            case "rename" if f"{author}-old" in self.whole:
                self.whole[f"{author}-new/file"] = self.whole.pop(f"{author}-old")
            case "derive":
                self.whole[path] = f"user={self.tokens['one.txt']['user']};\n".encode()


def generate(chance, author, count):
    actions = []
    for number in range(count):
        own = f"{author}-{chance.randrange(2)}"
        choices = [
            *({"do": "line", "path": path} for path in SHARED),
            *({"do": kind, "path": own} for kind in ("put", "binary", "script", "link", "delete")),
            {"do": "rename"},
            {"do": "derive", "path": f"{author}-derived"},
            {"do": "look"},
            {"do": "agent_writes", "path": f"{author}-agent"},
            {"do": "agent_reads"},
            {"do": "commit"},
        ]
        if author == "a":
            choices += [{"do": "branch"}, {"do": "ignore", "path": ".gitignore", "text": chance.choice(IGNORE_LISTS)}]
        by = chance.choice(["shell", "tool", "async tool"])
        actions.append(chance.choice(choices) | {"token": f"{author}{number}", "by": by})
    return actions


COMMANDS = {
    "line": 'sed "s/^$AUTHOR=[^;]*/$AUTHOR=$TOKEN/" "$FILE" > "$FILE.new" && mv "$FILE.new" "$FILE"',
    "put": 'rm -f "$FILE" && printf %s "$TOKEN" > "$FILE"',
    "ignore": 'printf %s "$TEXT" > "$FILE"',
    "binary": 'rm -f "$FILE" && printf "\\000%s" "$TOKEN" > "$FILE"',
    "script": 'rm -f "$FILE" && printf %s "$TOKEN" > "$FILE" && chmod +x "$FILE"',
    "link": 'ln -sf "$TOKEN" "$FILE"',
    "delete": 'rm -f "$FILE"',
    "rename": "if test -e $AUTHOR-old; then mkdir -p $AUTHOR-new && mv $AUTHOR-old $AUTHOR-new/file; fi",
    "derive": 'grep ^user= one.txt > "$FILE"',
    "look": "grep ^user= one.txt",
    "commit": 'git add -A && git commit -q --allow-empty -m "$TOKEN"',
    "branch": "git switch -q -C work",
}
IN_PYTHON = ("line", "put", "link", "delete")


def die_if_told_to():
    if os.environ.get("DIE_AFTER_WRITING"):
        os.kill(os.getpid(), signal.SIGKILL)


def set_line(file, author, token):
    """Replace the file in one step, so that a kill cannot leave it empty."""
    draft = file.with_name(f"{file.name}.new")
    draft.write_bytes(re.sub(f"(?m)^{author}=[^;]*".encode(), f"{author}={token}".encode(), file.read_bytes()))
    draft.replace(file)


def write(folder, author, action):
    file = Path(folder, action["path"])
    if action["do"] == "line":
        set_line(file, author, action["token"])
    else:
        file.unlink(missing_ok=True)
    if action["do"] == "put":
        file.write_text(action["token"])
    if action["do"] == "link":
        file.symlink_to(action["token"])
    die_if_told_to()


async def write_async(folder, author, action):
    write(folder, author, action)


def model_script(request):
    """An agent that makes a call again if a kill cut it off."""
    action = json.loads(request.messages[0].text)
    last = request.messages[-1]
    tool = getattr(last, "name", None)
    if action["do"] == "agent_reads":
        return last.text if tool and not last.is_error else call("read", path="notes")
    if tool == "write" and not last.is_error:
        die_if_told_to()
        return "Done."
    if tool == "read":
        return call("write", path=action["path"], content=action["token"])
    return call("read", path=action["path"])


async def perform(ctx, author, action):
    name = action["token"]
    if action["do"].startswith("agent"):
        return (await ctx.task(name, json.dumps(action), tools=["read", "write"])).text
    if action["do"] in IN_PYTHON and action["by"] != "shell":
        return await ctx.tool(name, write if action["by"] == "tool" else write_async, str(ctx.cwd), author, action)
    variables = {"AUTHOR": author, "TOKEN": name, "FILE": action.get("path", ""), "TEXT": action.get("text", "")}
    command = f'{COMMANDS[action["do"]]} && if test "$DIE_AFTER_WRITING"; then kill -9 $DIE_AFTER_WRITING; fi'
    return (await ctx.shell(name, command, env=variables)).stdout


@workflow
async def generated(ctx, author: str, actions: list[dict[str, str]]) -> list[str | None]:
    results = []
    for action in actions:
        await ctx.ui.confirm(f"Do {action['token']}?")
        results.append(await perform(ctx, author, action))
    return results
