"""The prompts of the built-in workflow `design`."""

DRAFT = """\
<brief>
{brief}
</brief>

Design this, as one HTML file at {path}. Change no other file.

First look in the project for colours, type and components that it already has, and use them. If it has none, choose \
one clear direction that suits the audience, and hold to it.

- The file must open from disk with no network: inline its styles, scripts and SVG, and use system fonts.
- Write realistic content, and no filler. Show the empty, loading and error states that matter.
- Make the main action obvious. Use one scale for type, and one for spacing.
- It must work from 360 pixels wide, by keyboard alone and with a screen reader, with contrast that meets WCAG AA.

End with a few sentences for the person who will look at it: the direction that you took, and what you had to assume."""

REFINE = """\
The person looked at the preview, and said:

<feedback>
{feedback}
</feedback>

Edit {path} to meet all of it. Keep what they did not mention, and what they asked for earlier. End with a short list \
of what changed."""

MISSING = "There is no preview at {path}. Write the whole file there with your `write` tool."
