"""Every workload, with its sizes and its targets."""

from typing import Any

from benchmarks import servers
from benchmarks.probe import WAYS
from benchmarks.workload import Row, Workload

EVERY = ("dbos", "langgraph", "temporal")
WITH_UNHINGED = (*EVERY, "unhinged")
SYNC_PEERS = ("dbos", "langgraph", "unhinged")
AGENTS = ("dbos", "langgraph")
ACTIONS = ("pause", "quit", "cancel", "answer")
MOST_GROWTH = 1.3


def contest(name: str, target: str, size: int, *rows: Row, **options: Any) -> Workload:
    defaults = {"group": "peers", "peers": EVERY, "rounds": 5, "charted": True}
    return Workload(name, target=target, sizes=(size,), rows=rows, **defaults | options)


def alone(name: str, target: str, size: int, *rows: Row, rounds: int = 1) -> Workload:
    return Workload(name, "alone", target, (size,), rows, rounds=rounds)


def shape(name: str, target: str, usual: int, unit: str, **texts: str) -> Workload:
    rows = tuple(Row(key, text, unit, MOST_GROWTH) for key, text in texts.items())
    return Workload(name, "shapes", target, (usual // 10, usual, usual * 10), rows)


def every_way(feature: str, usual: int, unit: str, text: str) -> Workload:
    texts = WAYS | {"python": f"{text}: Python"}
    return shape(f"ways-{feature}", f"features:{feature}", usual, unit, **texts)


def looking(operation: str, text: str, **other_ways: str) -> Workload:
    ways = {"python": f"{text}: Python"} | {way: WAYS[way] for way in ("command", "websocket", "mcp")}
    return shape(f"ways-{operation}", f"reviewing:{operation}", 200, "ms a file", **ways, **other_ways)


def script(name: str, *rows: Row) -> Workload:
    return Workload(name, "scripts", name, (1,), rows)


def beside_pi(name: str, function: str, size: int, *rows: Row, rounds: int = 1) -> Workload:
    return contest(name, f"agent:{function}", size, *rows, group="agent", peers=("pi",), rounds=rounds, charted=False)


BESIDE_PI = [
    beside_pi(
        "first-request",
        "first_request",
        1,
        Row("ms", "From the command to the first request", "ms", 2),
        Row("libraries_ms", "Starting Python and importing only the libraries that this needs", "ms"),
        Row("over_libraries", "The first request beside that, where 1.35 would also meet the target", "times"),
        rounds=9,
    ),
    beside_pi(
        "reading",
        "turns",
        100,
        Row("cpu_ms", "CPU for a turn that reads a file", "ms", 3),
        Row("mb", "Memory after 100 turns", "MB", 3),
        rounds=5,
    ),
    beside_pi(
        "prompt",
        "prompt_size",
        1,
        Row("bytes", "System prompt and tools", "bytes"),
        Row("tools", "Offered in those bytes", "tools"),
    ),
    beside_pi(
        "bill",
        "bill",
        20,
        Row("fixed", "Simulated bill for those bytes, for 20 siblings of 5 turns", "thousand tokens", 2),
        Row("total", "For all of their input", "thousand tokens"),
    ),
]

SYNC_STEPS = Row("rate", "The same, with sync functions as Atomic's steps", "steps/s")
BESIDE_PEERS = [
    contest("seq", "steps:seq", 1000, Row("rate", "1,000 steps in a row", "steps/s", 1), peers=WITH_UNHINGED),
    contest("seq-sync", "steps:seq_sync", 1000, SYNC_STEPS, peers=SYNC_PEERS, charted=False),
    contest("fan", "steps:fan", 1000, Row("rate", "1,000 parallel steps", "steps/s", 5)),
    contest("many", "steps:many", 200, Row("rate", "200 runs of 10 steps", "steps/s", 4), peers=WITH_UNHINGED),
    contest("many-sync", "steps:many_sync", 200, SYNC_STEPS, peers=SYNC_PEERS, charted=False),
    contest(
        "many-langgraph",
        "steps:many",
        200,
        Row("rate", "`many`, beside LangGraph alone", "steps/s", 10),
        peers=("langgraph",),
        charted=False,
    ),
    contest(
        "replay",
        "steps:replay",
        2000,
        Row("rate", "Replay of 2,000 steps", "steps/s", 10),
        first="steps:crash",
        prepares_itself=("langgraph",),
        rounds=3,
    ),
    contest(
        "cold",
        "steps:cold",
        1,
        Row("process_ms", "A whole process for one step", "ms"),
        peers=WITH_UNHINGED,
        first="steps:cold",
        rounds=15,
    ),
    contest("recover", "steps:resume", 100, Row("new_work_ms", "New work after a kill", "ms", 2), first="steps:crash"),
    contest("turn", "turns:turn", 100, Row("cpu_ms", "CPU for an agent's turn", "ms", 3), peers=AGENTS, rounds=3),
    contest(
        "turn-unrecorded",
        "turns:turn_unrecorded",
        100,
        Row("cpu_ms", "The same, when Atomic, like the peers, records no files", "ms", 3),
        peers=AGENTS,
        rounds=3,
        charted=False,
    ),
    contest("store", "turns:store", 100, Row("kb", "Journal after 100 turns", "KB", 2), peers=AGENTS, rounds=1),
    contest(
        "parked",
        "waiting:parked",
        1000,
        Row("kb", "Memory for a loaded waiting run", "KB"),
        Row("idle", "CPU while 1,000 runs wait", "%"),
        rounds=2,
    ),
    contest(
        "unloaded",
        "waiting:unloaded",
        1000,
        Row("kb", "The same, once unloaded", "KB", 2),
        peers=("langgraph",),
        rounds=2,
    ),
]

ON_POSTGRES = [
    contest(
        f"pg-{name}",
        f"postgres:{name}",
        size,
        Row("rate", text, unit, 2),
        group="postgres",
        peers=("dbos", "absurd"),
        server=servers.postgres,
        rounds=7,
        charted=False,
    )
    for name, size, text, unit in (
        ("seq", 1000, "1,000 steps in a row", "steps/s"),
        ("many", 200, "200 runs of 10 steps", "steps/s"),
        ("queue", 500, "500 runs of one step, through the queue", "runs/s"),
    )
]

ALONE = [
    alone(
        "prompts",
        "agent:other_prompt_sizes",
        1,
        Row("sibling", "System prompt and tools of a stage with siblings, which also has `intercom`", "bytes", 6500),
        Row("chat", "Those of a chat", "bytes", 10_000),
    ),
    alone("turn-http", "turns:over_http", 100, Row("cpu_ms", "CPU for an agent's turn over HTTP", "ms"), rounds=3),
    alone("short", "steps:short", 200, Row("ms", "A run of one step, one after another", "ms"), rounds=3),
    Workload(
        "long-run",
        "alone",
        "steps:resume_and_fork",
        (200_000,),
        (Row("resume", "Resume of a run of 200,000 steps", "s", 4), Row("fork", "Its fork", "s", 12)),
        first="steps:crash",
        rounds=3,
    ),
    alone(
        "control",
        "control:control",
        3,
        *[Row(f"{action}.runtime", f"`{action}` from an open runtime", "ms", 50) for action in ACTIONS],
        *[Row(f"{action}.command", f"`atomic {action}` as a whole command", "ms") for action in ACTIONS],
    ),
    alone(
        "status",
        "history:status",
        100_000,
        Row("empty", "`atomic status` on an empty journal", "ms"),
        Row("list", "The same on 100,000 runs", "times that", 1.5),
        Row("filter", "With `--filter failed`", "times that", 1.5),
        Row("one", "`atomic stages RUN` there", "times that", 1.5),
    ),
    *[
        alone(
            f"checkpoint-{files}",
            "checkpoints:unchanged",
            files,
            Row("git", f"`git status` on {files:,} files, beside {2 * files:,} ignored ones", "ms"),
            Row("ratio", "A checkpoint of them, unchanged", "times that", 1.5),
            Row("first", "A process's first checkpoint of them", "ms"),
            Row("step", "A shell step that changes a file there", "ms"),
            rounds=3,
        )
        for files in (1000, 30_000)
    ],
    alone(
        "worktrees",
        "worktrees:ready",
        5000,
        Row("git", "Eight `git worktree add` in a row, of 5,000 files", "ms"),
        Row("ratio", "Eight worktrees ready in a run", "times that", 1),
        rounds=5,
    ),
    alone(
        "small-worktrees",
        "worktrees:ready",
        100,
        Row("git", "Eight `git worktree add` in a row, of 100 files", "ms"),
        Row("ratio", "Eight such worktrees ready in a run", "times that", 1),
        rounds=9,
    ),
    alone("check", "edits:check", 1000, Row("seconds", "`atomic check` on 1,000 waiting runs", "s", 5), rounds=3),
    alone(
        "source",
        "edits:storing",
        200,
        Row("many", "CPU of `many`, against the same without a source to store", "times that", 1.03),
        Row("first", "CPU for a process's first source, with the imports", "ms", 6),
        rounds=3,
    ),
    alone(
        "streams",
        "streaming:streams",
        200,
        Row("cores", "200 stages, each streaming 20 pieces a second over HTTP", "cores", 1),
        Row("mb", "Their peak memory", "MB", 300),
    ),
    alone(
        "streams-tls",
        "streaming:over_tls",
        200,
        Row("cores", "The same over TLS and in chunks, with 200 handshakes", "cores", 1),
    ),
    alone(
        "slow-disk",
        "slow_disk:slow_disk",
        1000,
        Row("seq.syncs", "With a 10 ms sync: 100 steps in a row", "syncs", 105),
        Row("seq.stall", "Longest stall of the event loop meanwhile", "ms", 30),
        Row("fan.syncs", "1,000 parallel steps", "syncs", 50),
        Row("fan.stall", "Longest stall meanwhile", "ms", 30),
        Row("many.syncs", "200 runs of 10 steps", "syncs", 100),
        Row("many.stall", "Longest stall meanwhile", "ms", 30),
    ),
    alone(
        "soak",
        "queues:soak",
        50_000,
        Row("rate", "A worker's last 10,000 of 50,000 runs", "runs/s"),
        Row("slowing", "Their time over that of the first 10,000", "times", MOST_GROWTH),
        Row("mb", "Memory gained after the first 10,000", "MB", 10),
        Row("threads", "Gained since then", "threads", 16),
        Row("descriptors", "Gained since then", "descriptors", 0),
    ),
]

SHAPES = [
    shape("long", "steps:seq", 10_000, "ms a step", ms="Steps in a row"),
    shape("wide", "steps:fan", 1000, "ms a step", ms="Parallel steps"),
    shape("limited", "shapes:limited", 1000, "ms a step", ms="A map, four at a time"),
    shape("runs", "steps:many", 200, "ms a step", ms="Runs of 10 steps, all at once"),
    shape("turns", "turns:turn", 200, "ms a turn", ms="One conversation"),
    shape("stages", "shapes:stages", 100, "ms a stage", ms="Stages of one turn"),
    shape("gates", "shapes:gates", 100, "ms a gate", ms="Gates that the host answers"),
    shape("sync-tools", "shapes:sync_tools", 500, "ms a step", ms="Sync functions"),
    shape("shell", "shapes:shell", 50, "ms a step", ms="Shell commands"),
    shape("nesting", "shapes:nesting", 10, "ms a level", maps="Maps in maps", workflows="Workflows in workflows"),
    shape(
        "results",
        "shapes:results",
        1000,
        "ms an MB",
        text="KB of text, returned and passed on",
        dicts="The same as dicts",
        records="The same as records",
    ),
    shape(
        "files",
        "files:tools",
        5000,
        "ms an MB",
        grep="`grep` on a file of so many KB",
        read="`read` of its end",
        edit="`edit`",
        miss="An `edit` that finds no match",
    ),
    shape("fork", "files:fork", 1000, "ms a step", ms="A fork that reuses every step"),
    shape(
        "repository",
        "files:repository",
        2000,
        "ms a thousand files",
        stage="A stage that writes, in a repository of so many files",
        fork="A fork of five such stages",
        worktree="A stage in a new worktree",
    ),
    shape(
        "command-line",
        "ways:command_line",
        1000,
        "ms a step",
        run="`atomic run --json`",
        status="`atomic status RUN --json`",
        graph="`atomic graph RUN`",
        get_run="`get_run` in Python",
    ),
    shape("websocket", "ways:websocket", 1000, "ms a step", run="Run and wait", status="Status"),
    shape(
        "mcp",
        "mcp_server:over_stdio",
        1000,
        "ms a step",
        run="`run` and `await`, with the start of the run's process",
        inspect="`inspect`",
        status="`status`",
        start="`atomic mcp` on that journal, until it has listed its tools",
    ),
    every_way("conversation", 200, "ms a turn", "A conversation, and its transcript"),
    every_way("stages", 100, "ms a stage", "Stages, four at a time, and the status"),
    every_way("gates", 20, "ms a gate", "Gates answered one by one, and the status"),
    every_way("maps", 1000, "ms a step", "A map after a map, and the status"),
    every_way("output", 1000, "ms a KB", "A shell step's output, as the run's result, and that step"),
    every_way("children", 100, "ms a workflow", "Nested workflows in a row, and the status"),
    looking("diff", "The diff of a run that wrote so many files", app="The app", pages="Its page"),
    looking("logs", "What it printed"),
    looking("report", "Its report", pages="Its page"),
    looking("compare", "Its comparison with another"),
    shape("app-graph", "screens:graph", 1000, "ms a key", ms="Moving in a graph of so many steps"),
    shape("app-chat", "screens:chat", 200, "ms a key", ms="Scrolling a chat of so many turns"),
    Workload(
        "app-streams",
        "shapes",
        "screens:streams",
        (2, 20, 200),
        (
            Row("cpu", "The graph, while so many stages stream", "% of a core for each", MOST_GROWTH),
            Row("p99", "Key to screen at p99, in one stage's chat meanwhile", "ms"),
        ),
    ),
]

SCRIPTS = [
    script(
        "app",
        Row("firstFrameMs", "The app's first frame", "ms", 500),
        Row("keyToScreenP99Ms", "Key to screen at p99, with stages streaming", "ms", 30),
        Row("idleCpuPercent", "Its idle CPU", "%", 1),
    ),
    script(
        "preview",
        Row("shellStep.keyToScreenP99Ms", "Key to screen at p99: 20 stages, and a step printing 10 MB/s", "ms", 30),
        Row("agentCommand.keyToScreenP99Ms", "The same, when an agent's command prints", "ms", 30),
        Row("agentCommand.memoryPeakMb", "The app's memory after 360 MB of that", "MB"),
    ),
    script(
        "intercom",
        Row("messagesPerSecond", "Synced messages over the websocket", "messages/s", 2000),
        Row("p99Ms", "Delay at p99, under 500 a second", "ms", 20),
        Row("memoryMb", "The server's memory with 1,000 connections", "MB"),
    ),
    script(
        "webhooks",
        Row("perSecond", "Signed webhooks, each a synced run, one in ten sent twice", "deliveries/s", 200),
        Row("lost", "Those lost after a kill", "deliveries"),
        Row("p99Ms", "Delay of the answer at p99", "ms"),
        Row("cpuMsPerRun", "The server's CPU to take one and run it", "ms"),
    ),
    script(
        "pull_requests",
        Row("charged", "1,000 runs wait on pull requests for an hour: what GitHub counts", "requests", 5000),
        Row("comment.mostSeconds", "The longest until a comment is heard", "s"),
        Row("freshCheck.mostSeconds", "Until a new push's failed check is heard", "s"),
    ),
    script(
        "pages",
        Row("chain.ms", "A run's page appears in Chromium, with 1,000 steps in a row", "ms", 300),
        Row("fan.ms", "With 1,000 steps side by side", "ms", 300),
        Row("timeline.ms", "Its timeline", "ms", 300),
        Row("diff.ms", "A diff of 20,000 lines", "ms"),
        Row("diff.longestFrameMs", "The longest frame while scrolling through that", "ms"),
        Row("chain.reportMs", "`atomic report` at 1,000 steps", "ms"),
    ),
    script(
        "batch",
        Row("0.rowsPerSecond", "`atomic batch` on 10,000 rows", "rows/s"),
        Row("1.rowsPerSecond", "On 100,000 rows", "rows/s"),
        Row("0.batch.peakMiB", "Peak memory on 10,000", "MB"),
        Row("1.batch.peakMiB", "Peak memory on 100,000", "MB"),
        Row("1.statusSeconds.empty", "`atomic status` before it", "s"),
        Row("1.statusSeconds.full", "`atomic status` after it", "s"),
    ),
    script(
        "commits",
        *(
            Row(f"{store.lower()}.{figure}", f"{store}: {text}", unit)
            for store in ("SQLite", "Postgres")
            for figure, text, unit in (
                ("commits", "one process", "commits/s"),
                ("one", "one run", "steps/s"),
                ("many", "200 runs", "steps/s"),
                ("queued", "a worker, with runs of one step", "runs/s"),
            )
        ),
    ),
    script(
        "usage",
        Row("sqlite.stage.command", "SQLite: `atomic usage --by stage` over 100,000 runs of three stages", "s", 1),
        Row("sqlite.stage.python", "The same in Python", "s", 1),
        Row("postgres.stage.command", "Postgres: the same command", "s", 1),
    ),
    script(
        "sandbox",
        Row("firstCommandAddedMs", "What a list of hosts adds to an agent's first command", "ms", 40),
        Row("laterCommandAddedMs", "To each later one", "ms", 40),
        Row("tunnelMegabytesPerSecond", "200 MB through the proxy's tunnel", "MB/s", 100),
        Row("plainMegabytesPerSecond", "As a plain request", "MB/s", 100),
        Row("listedPortMegabytesPerSecond", "Through a listed port of localhost", "MB/s", 100),
    ),
    script(
        "evals",
        Row("overhead.added.ms", "What a trial adds to a batch's row, in a repository of 2,000 files", "ms", 300),
        Row("growth.0.peakMiB", "Peak memory of 100 trials", "MB"),
        Row("growth.1.peakMiB", "Of 1,000 trials", "MB"),
        Row("growth.1.otherKiB", "What 1,000 trials leave on disk, outside the journal", "KB"),
    ),
    script(
        "composing",
        Row("50000 files.firstSearch", "The first `@` search in 50,000 files", "ms"),
        Row("50000 files.nextSearch", "The next", "ms"),
        Row("50000 files.pasteOfAsManyLines", "A paste of 50,000 lines", "ms"),
        Row("tab.command", "Completing a command in the shell", "ms"),
    ),
    script(
        "chaos",
        Row("seconds", "1,000 runs, while workers are killed and frozen and PostgreSQL crashes", "s"),
        Row("secondsToAdoptKilled", "Until a killed worker's runs are adopted", "s"),
        Row("secondsToAdoptFrozen", "Until a frozen worker's runs are adopted", "s"),
    ),
]

WORKLOADS = {each.name: each for each in (*BESIDE_PI, *BESIDE_PEERS, *ON_POSTGRES, *ALONE, *SHAPES, *SCRIPTS)}
