"""What a plan's agents are told."""

NODE = """\
You are one node of the plan "{plan}". Your part is "{title}".

{instructions}

Write your complete result to this file: {output}
Later nodes see that file, and none of this conversation. When it is ready, call the `submit` tool, or run \
`atomic submit` in your shell. Your part is not done until you have.

If a problem that the plan did not foresee stops you, do not submit. Write what you found, what you tried and what \
you suggest to this file: {problem}
Then call the `patch_request` tool, or run `atomic patch request`, and a replanner will revise the plan.
`atomic show` lists the plan's nodes."""

AGAIN = """

An earlier attempt at this part stopped to ask for a new plan, and may have changed files. The replanner decided:
{decision}"""

REPLANNER = """\
You are the replanner of the plan "{plan}". Its work has stopped on a problem.

{requests}

Look into the problem, but leave the plan's work to its nodes. The `show_plan` tool, or `atomic show`, tells where \
the plan stands. The handoffs so far are in {handoffs}

The plan's definition is in this file, for you to edit: {candidate}
- You may add, change, reorder and remove nodes that have not finished. One that asked for this patch starts afresh.
- Finished nodes must stay exactly as they are: {finished}.
- Leave `cwd` and `[[handoffs]]` alone, and name no new `model` or `agent`.
- Each input must be a handoff or an earlier node's output. Each output is a file name that is used once.

Write what you decided, and why, to this file: {decision}
Then call the `patch_apply` tool, or run `atomic patch apply`. If no revision can reach the plan's goal, call \
`patch_block`, or run `atomic patch block`, which ends the run."""

REQUEST = "<problem node={node!r}>\n{problem}\n</problem>"

IDLE = "{name} ended its turn without {ending}. What should it be told?"

NUDGE = "{reply}\n\nYour last turn ended without {ending}, so the plan still waits for you."

SEE_MESSAGE = "A message has come for you."

RETRY = """\
Your last attempt failed, and the run has been resumed. {archived}Your other changes are still in place: check what \
they are before you repeat anything. Then write a fresh and complete {file}, and finish as you were told."""

ACCEPTED = "Accepted. End your turn now, and change nothing more."
