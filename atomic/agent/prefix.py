"""Decides what a prompt's requests begin with: the tools that are listed, and the folder that the model is told of.

A provider caches a request from its start, so any change there means paying for the whole conversation again. A long
conversation therefore keeps its beginning, and a new prompt says in words what is different now.
"""

from collections.abc import Mapping

import attrs

from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import InputEntry, Prefix
from atomic.agent.protocol import AgentOptions
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import Tool
from atomic.models.protocol import ToolSpec

LONG_CONVERSATION_TOKENS = 4000
"""A shorter one costs so little to send again that the model gets a plain, fresh beginning."""


def with_prefix(
    entry: InputEntry, branch: ConversationBranch, options: AgentOptions, result: structured.StructuredOutput | None
) -> InputEntry:
    """Return a new prompt's entry with its prefix, and with a note on whatever that prefix no longer says rightly."""
    folder = str(options.cwd)
    result_tool = result.spec.parameters if result else None
    earlier = branch.prefix
    if earlier is None or branch.estimate < LONG_CONVERSATION_TOKENS:
        unlisted = tuple(name for name in options.unlisted_tools if earlier is None or name in earlier.unlisted)
        return attrs.evolve(entry, prefix=Prefix(folder, result_tool=result_tool, unlisted=unlisted))

    notes = []
    if folder != earlier.actual_folder:
        notes.append(f"Your working directory is now {folder}. Use paths in it, and none in {earlier.actual_folder}.")
    result_in_text = result is not None and result_tool != earlier.result_tool
    if earlier.result_tool not in (None, result_tool):
        notes.append(f"The {structured.NAME} tool was for an earlier task. Do not call it for this one.")
    if result and result_in_text:
        notes.append(result.request_for_text)
    prefix = attrs.evolve(earlier, moved_to=None if folder == earlier.folder else folder)
    return attrs.evolve(entry, prefix=prefix, note=" ".join(notes), result_in_text=result_in_text)


def stated_folder(branch: ConversationBranch, options: AgentOptions) -> str:
    """Return the folder that the environment names. It is an earlier one only if a note has corrected that."""
    folder = str(options.cwd)
    if branch.prefix and branch.prefix.actual_folder == folder:
        return branch.prefix.folder
    return folder


def listed_tools(branch: ConversationBranch, tools: Mapping[str, Tool], tool_choice: str) -> list[ToolSpec]:
    """Return the tools that a request lists. The model can call any of `tools`, whether or not it is listed."""
    prompt = branch.prompt
    prefix = branch.prefix
    if prompt is None or prefix is None:
        return [tool.spec for tool in tools.values()]
    listed = {name: tool.spec for name, tool in tools.items() if name not in prefix.unlisted}
    answers_in_text = prompt.result_in_text or structured.NAME not in tools
    if answers_in_text and tool_choice != structured.NAME:
        listed.pop(structured.NAME, None)
        if prefix.result_tool is not None:
            listed[structured.NAME] = structured.spec_for(prefix.result_tool)
    return list(listed.values())
