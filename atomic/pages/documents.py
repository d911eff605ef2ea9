"""Renders the templates. Each page is one document that holds its own style, so it also opens as a file."""

import base64
import functools
import hashlib
import time
from importlib import resources

import jinja2
from markupsafe import Markup

from atomic.control.drawing import MARKS
from atomic.pages import graph, steps
from atomic.pages.changes import patch_html
from atomic.pages.text import answer_text, as_text, clipped, fields, markdown, shown
from atomic.values.command_text import without_colours
from atomic.values.plurals import counted
from atomic.values.terminal import dollars, duration, one_line


def _asset(name: str) -> Markup:
    return Markup(resources.files("atomic.pages").joinpath("templates", name).read_text("utf-8"))


def _source_for(asset: str) -> str:
    """Return the words by which a content security policy allows exactly this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(asset.encode()).digest()).decode()}'"


_STYLE = _asset("style.css")
_LIVE_SCRIPT = _asset("live.js")
_SESSION_SCRIPT = _asset("session.js")

_FILE_POLICY = f"default-src 'none'; style-src {_source_for(_STYLE)}; base-uri 'none'"
SERVED_POLICY = (
    f"{_FILE_POLICY}; script-src {_source_for(_LIVE_SCRIPT)} {_source_for(_SESSION_SCRIPT)}; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'"
)
"""The content security policy that a server sends with its pages. A file carries a stricter one inside it."""


def moment(seconds: float) -> str:
    """Return a time of day as a date and time in this machine's zone."""
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def _finalize(value: object) -> object:
    """Every value that a template prints comes through here, so no template can forget to mask one.

    A long loop saves the time with `|e`, for values that are masked already or are Atomic's own.
    """
    if value is None:
        return ""
    if isinstance(value, Markup | int | float):
        return value
    return shown(str(value))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("atomic.pages"),
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        STYLE=_STYLE,
        LIVE_SCRIPT=_LIVE_SCRIPT,
        SESSION_SCRIPT=_SESSION_SCRIPT,
        FILE_POLICY=Markup(_FILE_POLICY),
        MARKS=MARKS,
        root=None,
    )
    environment.globals.update(
        MOST_IN_GRAPH=graph.MOST_STEPS,
        Timeline=steps.Timeline,
        cost_by_stage=steps.cost_by_stage,
        pictures=graph.pictures,
    )
    environment.filters.update(
        answer_text=answer_text,
        as_text=as_text,
        clipped=clipped,
        counted=counted,
        dollars=dollars,
        duration=duration,
        fields=fields,
        key=steps.key_of,
        purpose=steps.purpose_of,
        lines=str.splitlines,
        markdown=markdown,
        moment=moment,
        number="{:,}".format,
        one_line=lambda text, limit=120: one_line(shown(text), limit),  # A secret cannot be found once it is cut.
        patch_html=patch_html,
        shown=shown,
        without_colours=without_colours,
    )
    return environment


def render(template: str, /, **values: object) -> str:
    """Return the document that a file of `templates/` makes of these values. It blocks while it works.

    All values are escaped, and their secrets masked. The document is self-contained and has no script, unless `root`
    gives the relative address of the server that serves it.
    """
    return _environment().get_template(template).render(values)
