"""Every key of `settings.json`. A feature checks the type of its own; this table finds the misspelt ones."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from atomic.values.records import Json
from atomic.values.spelling import did_you_mean


class Key(NamedTuple):
    """What the reference says of one setting."""

    default: Json
    """`None` if it has none."""
    meaning: str


KEYS = {
    "agents": Key(None, "External agents to add or change, by name"),
    "budget.maxCost": Key(None, "Dollars that a run may spend"),
    "budget.maxDurationMs": Key(None, "Time that a run may work"),
    "budget.maxTokens": Key(None, "Tokens that a run may spend"),
    "budget.warnAtPercent": Key(80, "The share of a cap at which a run gets a warning"),
    "builtins": Key(None, "Features to turn off for every agent, by name"),
    "compaction.beforeDearerPrice": Key(True, "Whether to compact before a size that the model bills at a higher rate"),
    "compaction.enabled": Key(True, "Whether a conversation is compacted unasked"),
    "compaction.reserveTokens": Key(16384, "Room left for an answer"),
    "defaultAgent": Key(None, "The external agent of stages that name none"),
    "defaultModel": Key(None, "The model of chats and stages that name none"),
    "forge.kind": Key(None, "What is at `forge.url`: `github` or `gitea`"),
    "forge.pollSeconds": Key(30, "The time between looks at a repository's pull requests"),
    "forge.token": Key(None, "The `$VARIABLE` that holds the forge's token"),
    "forge.url": Key(None, "The address of the forge, if `origin` is not on github.com"),
    "modelRouting.allowedEfforts": Key(
        ["off", "minimal", "low", "medium", "high", "xhigh", "max"], "What `auto` may ask for"
    ),
    "modelRouting.allowedModels": Key(["*"], "Globs of the models that `auto` may choose"),
    "modelRouting.excludedModels": Key([], "Globs of those that it may not"),
    "modelRouting.maxInputCost": Key(None, "The most that one may cost, in dollars per million input tokens"),
    "modelRouting.maxOutputCost": Key(None, "The same, for output tokens"),
    "modelRouting.minContextWindow": Key(0, "The fewest tokens that one must hold"),
    "modelRouting.routerModel": Key(None, "The model that chooses, in place of the default one"),
    "notify": Key([], "Who is told that a run needs a person: Apprise URLs, and commands"),
    "packages": Key(None, "Installed packages, and their filters"),
    "project": Key(None, "In a project's settings, its name in the journal, so that hosts may have it at any path"),
    "resumeInFlight": Key("ask", "Whether a start resumes crashed runs: `ask`, `auto` or `never`"),
    "retry.baseDelayMs": Key(500, "The first wait after a model request fails"),
    "retry.maxDelayMs": Key(60_000, "The longest such wait"),
    "retry.maxRetries": Key(5, "More attempts before a fallback"),
    "retry.outageMs": Key(3_600_000, "How long a run waits for a model that is down or overloaded"),
    "retry.stallTimeoutMs": Key(300_000, "How long a stream may bring nothing"),
    "sandbox.devices": Key([], "Devices that agents' commands can use, such as `/dev/nvidia*`"),
    "sandbox.hidden": Key([], "More paths that agents cannot read"),
    "sandbox.mode": Key(True, "`true`, `false` or `required`"),
    "sandbox.network": Key(True, "What an agent can reach: `true`, `false`, or a list of hosts and presets"),
    "sandbox.readable": Key([], "Credentials that agents can read after all"),
    "sandbox.secrets": Key([], "The names of secret variables that agents' shells are given after all"),
    "sandbox.strict": Key(True, "Without user namespaces, guard git hooks and `.atomic/` though commits then fail"),
    "sandbox.writable": Key([], "More paths that agents can write"),
    "serve.publicUrl": Key(None, "The address at which people reach the pages and webhooks of `atomic serve`"),
    "sessionSummary.enabled": Key(True, "Whether a model summarises the runs that a chat launched"),
    "sessions.storage": Key("journal", "Where chats are kept: `journal`, `memory` or a folder"),
    "telemetry": Key(True, "Whether the process's OpenTelemetry tracer, if it has one, gets spans"),
    "terminalAlerts": Key(True, "Whether the app rings the bell and notifies when a run asks something or ends"),
    "theme": Key(None, "The app's colours: `dark`, `light` or the name of a file"),
    "triggers.enable": Key([], "Workflows from outside the project, such as `ticket`, whose triggers start runs in it"),
    "web.allow": Key([], "Private hosts and networks that `web_fetch` may reach"),
    "web.search.apiKey": Key(None, "The search provider's key, or `$VARIABLE`"),
    "web.search.provider": Key(None, "`brave`, `tavily` or `searxng`"),
    "web.search.url": Key(None, "The search provider's address"),
    "worker.concurrency": Key(16, "Runs that a worker has at work at once"),
    "worker.maxCrashes": Key(5, "Crashes after which workers give up on a run"),
    "worker.unloadSeconds": Key(5, "How long a run waits before it leaves a worker's memory"),
    "workflowNotifications.enabled": Key(True, "Whether a chat is told about its runs"),
    "workflowNotifications.notifyOn": Key(None, "The kinds of change that it is told of, in place of the usual ones"),
    "workflowPaths": Key([], "More files and folders of workflows"),
    "workflows.journal.adapter": Key(None, "A store of your own, as `module:factory`"),
    "workflows.journal.memory": Key(False, "Whether runs are kept only in memory"),
    "workflows.journal.options": Key({}, "The arguments of that factory"),
    "workflows.journal.path": Key(None, "A SQLite file or a PostgreSQL URL"),
    "workflows.leaseSeconds": Key(20, "How long a silent process keeps its runs"),
    "workflows.maxDepth": Key(4, "How deep workflows may nest"),
    "workflows.snapshots": Key(True, "Whether a run's changes to files are recorded outside its worktrees"),
    "workflows.wrapUp": Key(True, "Whether an agent says where its work stands when a budget is spent"),
    "worktree.setup": Key(None, "A shell command that prepares each new worktree, such as `uv sync`"),
}


def unknown_keys(values: Mapping[str, Json], prefix: str = "") -> Iterator[str]:
    """Yield a sentence for each key of some settings that nothing reads."""
    known = {key.removeprefix(prefix).partition(".")[0]: None for key in KEYS if key.startswith(prefix)}
    for name, value in values.items():
        key = prefix + name
        if name in known:
            if key not in KEYS and isinstance(value, Mapping):
                yield from unknown_keys(value, f"{key}.")
        elif "." in name:
            yield f"{key!r} is read by nothing. In a file, write each part of a dotted key as an object."
        elif name != "$schema":
            yield f"There is no setting {key!r}.{did_you_mean(key, [*(prefix + each for each in known), *KEYS])}"
