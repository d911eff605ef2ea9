"""Workflows generated from a seed, and a witness to what they do."""

import contextlib
import functools
import os
import random
import uuid

import trio

import atomic
from atomic import workflow
from atomic.testing import call

LEAVES = ("tool", "tool", "error", "gate", "timer", "note", "agent", "message")
NESTING = ("map", "map", "child", "race", "fail_fast", "timeout")


class Witness:
    """Every tool and model reply is unique, so a body that ever saw two different ones has had work repeated."""

    def __init__(self, report, paths=None):
        self.report = report
        self.paths = set() if paths is None else paths
        """Those of the steps that an edit could change."""
        self.folder = None
        """If it is set, each tool that succeeds leaves its result in a file there."""

    async def work(self, path):
        self.report("ran", path, atomic.current_step().idempotency_key)
        for _ in range(random.randrange(6)):
            await trio.lowlevel.checkpoint()
        if path.endswith("!"):
            raise LookupError(uuid.uuid4().hex)
        token = uuid.uuid4().hex
        if self.folder:
            (self.folder / file_for(path)).write_text(token)
        return token


def file_for(path):
    return f"made {path.replace('/', '_')}"


def answer_for(path):
    return f"answer to {path}"


def model_script(request):
    """Two turns for each stage. The last reply counts how often the stage was told the run's one broadcast.

    It ends with the first line of the prompt.
    """
    if not any(message.tag == "toolResult" for message in request.messages):
        return call("nothing")
    told = sum(message.text.count("use-v2") for message in request.messages)
    return f"{told} {uuid.uuid4().hex} {request.messages[0].text.splitlines()[0]}"


async def nothing() -> str:
    """Does nothing."""
    return "ok"


async def walk(ctx, seed, path, depth):
    """Returns only what is the same in every run of this seed."""
    witness, dice, result = ctx.deps, random.Random(f"{seed} {path}"), []
    for step in range(dice.randint(1, 3)):
        here, kind = f"{path}.{step}", dice.choice(LEAVES + NESTING * (depth > 0))
        parts = [functools.partial(walk, ctx, seed, f"{here}[{i}]", depth - 1) for i in range(dice.randint(1, 3))]
        saw, same = None, kind
        if kind == "tool":
            saw = await ctx.tool("work", witness.work, here)
        elif kind == "error":
            saw = str((await ctx.tool("work", witness.work, here + "!", failure_mode="return")).error)
        elif kind == "gate":
            saw = same = await ctx.ui.input(here)
        elif kind == "timer":
            await ctx.sleep(0.001)
        elif kind == "note":
            saw = str(await ctx.uuid())
        elif kind == "agent":
            saw = (await ctx.task("agent", here, tools=[], custom_tools=[nothing])).text
            assert saw.startswith("1 "), f"{here} was told the broadcast {saw[0]} times"
        elif kind == "message":
            saw = same = (await ctx.receive(name := f"box{uuid.uuid5(uuid.NAMESPACE_URL, here).hex[:8]}")).message
            assert saw == f"for {name}"
        elif kind == "map":
            same = await ctx.parallel(parts, dice.randint(1, 3))
        elif kind == "child":
            same = await ctx.workflow(nested, {"seed": seed, "path": here + "/", "depth": depth - 1})
        elif kind == "race":
            saw = repr(await ctx.race(parts))
        elif kind == "fail_fast":
            with contextlib.suppress(LookupError):
                await ctx.parallel([*parts, functools.partial(ctx.tool, "work", witness.work, here + "!")])
        else:
            with contextlib.suppress(TimeoutError):
                async with ctx.timeout(dice.choice([0.003, 1000])):
                    await parts[0]()
        witness.report("saw", here, saw)
        result.append(same)
    return result


@workflow
async def nested(ctx, seed: int, path: str, depth: int):
    return await walk(ctx, seed, path, depth)


@workflow
async def generated(ctx, seed: int):
    ctx.deps.report("attempt", os.getpid(), None)
    return await ctx.map(lambda name: walk(ctx, seed, name, 2), "ab")


def check_testimony(testimony):
    """`testimony` is every report of every attempt, in order."""
    seen, attempts = {}, []
    for what, path, value in testimony:
        assert what != "mixed", f"a result for {path!r} met code that asked for {value!r}"
        if what == "attempt":
            attempts.append([])
        elif what == "ran":
            assert path.rstrip("!") not in seen, f"{path} ran again after the body had its result"
        else:
            assert seen.setdefault(path, value) == value, f"{path} gave the body two different results"
            assert not str(value).startswith("answer to") or value == answer_for(path), f"{path} had another's answer"
            if "/" not in path:  # Replay skips what is inside a finished nested workflow.
                attempts[-1].append(path)
    for attempt in attempts:
        assert attempt == attempts[-1][: len(attempt)], "replay woke the body in another order"


async def launch(runtime, seed, flow=generated):
    """Every process does this first, so both the launch and the broadcast are sent again and again."""
    run_id = await runtime.start(flow, {"seed": seed}, key=f"seed{seed}", queue=True)
    if (await runtime.get_run(run_id)).resumable:
        await runtime.send(f"workflow:{run_id}/**/agent", "use-v2", message_id="broadcast")
    return run_id


async def play_outsider(runtime, run, dice, knows_of=lambda question: True):
    """Gives one waiting step its answer or message, and resumes the run. A race may have closed that step meanwhile."""
    with contextlib.suppress(atomic.WorkflowRunNotResumableError):
        await runtime.resume(run.run_id)
    if not (waiting := [node for node in run.nodes if (node.kind, node.status) == ("gate", "waiting")]):
        return
    node, questions = dice.choice(waiting), {each.prompt_id: each.message for each in run.awaiting_input}
    try:
        if node.id not in questions:
            await runtime.send(f"workflow:{run.run_id}/**/{node.name}", f"for {node.name}", message_id=node.name)
        elif knows_of(questions[node.id]):
            await runtime.answer(run.run_id, answer_for(questions[node.id]), prompt_id=node.id)
    except atomic.WorkflowRunControlError as error:
        if type(error) is not atomic.WorkflowRunControlError:
            raise
