"""The prompts of the built-in workflow `fan-out-and-synthesize`."""

SPLIT = """\
<question>
{question}
</question>

Split this question into at most {most} parts, each for an agent who will work alone and at the same time as the \
others. Look around just enough to cut along real boundaries, and do not answer it yourself.

Together the parts must cover the question, and no two may overlap or wait for each other. Write each as a full \
question that says where to look. Use as few as the work needs: one is right for a simple question."""

INVESTIGATE = """\
<question>
{question}
</question>

It has been split into these parts:
{parts}

Answer part {number}, and only that: others have the rest. Your last message is saved for someone who will merge the \
parts without seeing your work, so it must stand alone. Give each finding with its evidence, such as a file and line \
or a short quotation. Mark what you infer as inference, and end with what you could not establish."""

SYNTHESIZE = """\
<question>
{question}
</question>

Those files hold the findings on its parts, in this order:
{parts}

Write one answer to the question, and lead with the conclusion. Organise it by what the reader needs, and not part by \
part. Keep the evidence beside each claim, and add no claim that has none. Where findings disagree, check the source \
and say which holds. End with what is still unknown."""
