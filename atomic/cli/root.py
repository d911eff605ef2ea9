"""The `atomic` command: one subcommand for each operation of the table, and those that set Atomic up."""

import os
import pkgutil
import sys
from typing import Any

import click
from click.shell_completion import CompletionItem

from atomic.cli import output
from atomic.cli.derived import command_for, json_option, shared_options
from atomic.cli.overview import grouped
from atomic.control.table import OPERATIONS
from atomic.values.errors import AtomicError, InvalidInput

OWN_COMMANDS = {
    "init": "starting:init",
    "completion": "completion:completion",
    "status": "status:status",
    "run": "running:run",
    "resume": "running:resume",
    "answer": "running:answer",
    "wait": "running:wait",
    "fork": "running:fork",
    "check": "edits:check",
    "diff": "diff:diff",
    "eval": "evals:eval_",
    "logs": "logs:logs",
    "usage": "measuring:usage",
    "compare": "measuring:compare",
    "record": "measuring:record",
    "send": "intercom:send",
    "serve": "serving:serve",
    "web": "web:web",
    "mcp": "mcp:mcp",
    "connect": "viewing:connect",
    "attach": "viewing:attach",
    "show": "plans:show",
    "revisions": "plans:revisions",
    "submit": "plans:submit",
    "patch": "plans:patch",
    "batch": "batch:batch",
    "worker": "worker:worker",
    "schedule": "schedule:schedule",
    "export": "upkeep:export",
    "import": "upkeep:import_",
    "prune": "upkeep:prune",
    "login": "login:login",
    "logout": "login:logout",
    "mcp-login": "setup:mcp_login",
    "trust": "setup:trust",
    "install": "setup:install",
    "uninstall": "setup:uninstall",
    "config": "setup:config",
    "sessions": "chat:sessions",
    "doctor": "doctor:doctor",
}
"""Commands that are more than an operation, by their place in this package. Each loads when it is named."""


def _with_json_option(command: click.Command) -> click.Command:
    """Give `--json` to a command and to its subcommands, unless they have it already."""
    if not any("--json" in each.opts for each in command.params):
        command.params.append(json_option())
    for inner in getattr(command, "commands", {}).values():
        _with_json_option(inner)
    return command


def _explained(error: OSError) -> AtomicError:
    """Return what to tell the user of a failure of the system, such as a full disk."""
    try:
        os.getcwd()
    except FileNotFoundError:  # The shell may stand in a worktree that has been cleaned away.
        return InvalidInput("The current folder has been removed. Change to another one.")
    path = f": {error.filename}" if error.filename else ""
    return AtomicError(f"The command could not finish. {error.strerror or error}{path}.")


class Root(click.Group):
    """Makes each subcommand when it is named, and reports a foreseen error without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*(name for name, each in OPERATIONS.items() if not each.internal), *OWN_COMMANDS})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in OWN_COMMANDS:
            own: click.Command = pkgutil.resolve_name(f"atomic.cli.{OWN_COMMANDS[cmd_name]}")
            return _with_json_option(own)
        operation = OPERATIONS.get(cmd_name)
        if operation and not operation.internal:
            return command_for(operation)
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and ctx.resilient_parsing:  # A shell is asking for completions.
            from atomic.cli.completion import add_completions

            add_completions(command)
        return name, command, rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        rows = [row for rows in grouped(self.list_commands(ctx)).values() for row in rows]
        commands = [CompletionItem(name, help=summary) for name, summary in rows if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)  # The group's would load every command.

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        for title, rows in grouped(names).items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in rows])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
        except AtomicError as error:
            sys.exit(output.fail(error))
        except BrokenPipeError:
            raise  # Its reader has seen enough, as `head` has, and click then exits quietly.
        except OSError as error:
            sys.exit(output.fail(_explained(error)))
        except click.UsageError as error:
            if not output.wants_json():
                raise
            sys.exit(output.fail(InvalidInput(error.format_message())))
        if ctx.meta.get("json"):
            output.finish_json()


@click.group(
    cls=Root,
    params=shared_options(),
    invoke_without_command=True,
    epilog="`atomic COMMAND --help` describes a command in full.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.option("-p", "--print", "text", is_flag=False, flag_value="", help="Print one answer. Reads standard input too.")
@click.option("--mode", type=click.Choice(["text", "json", "rpc"]), help="Print events as JSON, or serve JSON-RPC.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue the project's latest session.")
@click.option("-r", "--resume", "pick", is_flag=True, help="Choose a session to continue.")
@click.option("--session", metavar="ID_OR_NAME", help="Continue this session.")
@click.option("--no-session", is_flag=True, help="Do not store the conversation.")
@click.option("--model", metavar="PROVIDER/ID[:EFFORT]", help="The chat's model.")
@click.option("--tools", metavar="NAME,…", help="The only tools that the chat's agent has.")
@click.option("--image", "images", multiple=True, metavar="FILE", help="Attach an image to the printed prompt.")
@click.version_option(package_name="atomic-runtime")
@click.pass_context
def root(ctx: click.Context, /, **chat: Any) -> None:
    """Durable workflows of coding agents. With no command, a chat with the agent."""
    if ctx.invoked_subcommand is None:
        from atomic.cli.chat import start

        start(**chat)
        return
    for option in ctx.command.params:
        if chat.get(str(option.name)) not in (None, False, ()):
            raise click.UsageError(f"{option.opts[-1]} before a command is for the chat, which takes no command.")
