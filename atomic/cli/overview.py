"""The list of commands in `atomic --help`, by the job that they do."""

from collections.abc import Collection

GROUPS = {
    "Run workflows": {
        "init": "Write a first workflow and its test.",
        "list": "List the workflows that can be run by name.",
        "run": "Run a workflow.",
        "status": "Show one run, or list the runs.",
        "answer": "Answer a run's question.",
        "resume": "Continue a run that has stopped.",
        "fork": "Start a new run that reuses an old one's steps.",
        "batch": "Run a workflow for each row of a file.",
    },
    "Watch a run": {
        "connect": "Open its graph in the terminal app.",
        "attach": "Open a stage's chat.",
        "web": "Open the runs in a browser.",
        "logs": "Print what its commands have printed.",
        "wait": "Wait until it ends, or needs someone.",
        "graph": "Draw its graph.",
        "stages": "List its steps.",
        "stage": "Show what a step was asked, and its result.",
        "transcript": "Show a stage's conversation.",
        "report": "Describe it in one document.",
    },
    "Steer a run": {
        "steer": "Tell an unfinished stage something.",
        "withdraw": "Take back what a stage has not read.",
        "switch": "Change a live stage's model.",
        "send": "Send a message to stages, or to a chat.",
        "chat": "Ask a finished stage's agent a question.",
        "tasks": "List a stage's background commands and subagents.",
        "task": "Feed or cancel one of those.",
        "pause": "Hold it in its process.",
        "quit": "Stop it, for any process to resume.",
        "cancel": "Stop it for good.",
    },
    "Handle its changes": {
        "diff": "Show what a run changed in files.",
        "review": "Show the diff that a review asks about.",
        "undo": "Take a run's changes out of the working files.",
        "apply": "Put a run's changes into this checkout.",
        "clean": "Remove finished runs' worktrees.",
    },
    "Write and measure workflows": {
        "get": "Describe a workflow.",
        "inputs": "List a workflow's inputs.",
        "check": "Replay the unfinished runs on today's code.",
        "reload": "Find the workflows afresh.",
        "record": "Print a run's replies, for a test to replay.",
        "eval": "Score a workflow on many cases.",
        "compare": "Show how two runs differ.",
        "usage": "Add up tokens and cost.",
    },
    "Set up": {
        "login": "Keep a provider's API key.",
        "logout": "Remove a key.",
        "models": "List the models that have a key.",
        "trust": "Let a project's workflows and settings load.",
        "config": "Read and write settings.",
        "install": "Add a package.",
        "uninstall": "Remove a package.",
        "mcp-login": "Log in to an MCP server.",
        "completion": "Print the script for your shell's Tab key.",
        "doctor": "Check the whole setup.",
    },
    "Run unattended": {
        "worker": "Run queued, crashed, scheduled and triggered runs.",
        "serve": "Host the runs, and serve them over the network.",
        "schedule": "Add, list and remove schedules.",
        "schedules": "List the schedules, with their next firings.",
        "unschedule": "Remove a schedule.",
    },
    "Keep the journal": {
        "sessions": "List, copy and remove chat sessions.",
        "export": "Write runs to a file.",
        "import": "Add exported runs.",
        "delete": "Remove a run.",
        "prune": "Remove the runs that finished long ago.",
    },
    "For other programs": {
        "mcp": "Serve the workflows to another agent.",
        "observe": "Follow the runs' state, as JSON lines.",
        "lifecycle": "Follow their changes of status.",
        "notices": "Follow what a chat would be told of them.",
        "stream": "Follow what a run's agents say and do.",
        "output": "Follow what a run's commands print.",
    },
    "For plans and their agents": {
        "show": "Show a plan's phases and nodes.",
        "revisions": "List a plan's revisions.",
        "submit": "Hand in a node's output file.",
        "patch": "Ask for a new revision, or decide on one.",
    },
}
"""Each group's commands with their summaries, the everyday ones first. A command's own `--help` says the rest."""


def grouped(commands: Collection[str]) -> dict[str, list[tuple[str, str]]]:
    """Return the names and summaries of these commands, under each group's title. Any that has no group comes last."""
    groups = {
        title: [(name, summary) for name, summary in summaries.items() if name in commands]
        for title, summaries in GROUPS.items()
    }
    placed = {name for summaries in GROUPS.values() for name in summaries}
    groups["Other commands"] = [(name, "") for name in commands if name not in placed]
    return {title: rows for title, rows in groups.items() if rows}
