"""The operations: what a person or a program can ask of a runtime.

Each is a function of the host and the caller. `Runtime` has them as methods, and the command line, the app, the
`workflow` tool, MCP and JSON-RPC are derived from their declarations.

A module here is imported when it is first named, as in `operations.files.diff`, so that a process pays only for the
operations that it uses.
"""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atomic.control.operations import checking as checking
    from atomic.control.operations import definitions as definitions
    from atomic.control.operations import files as files
    from atomic.control.operations import forking as forking
    from atomic.control.operations import in_process as in_process
    from atomic.control.operations import inspection as inspection
    from atomic.control.operations import launching as launching
    from atomic.control.operations import lifecycle as lifecycle
    from atomic.control.operations import logs as logs
    from atomic.control.operations import measuring as measuring
    from atomic.control.operations import messaging as messaging
    from atomic.control.operations import observation as observation
    from atomic.control.operations import plans as plans
    from atomic.control.operations import post_mortem as post_mortem
    from atomic.control.operations import reports as reports
    from atomic.control.operations import reviews as reviews
    from atomic.control.operations import scheduling as scheduling
    from atomic.control.operations import steering as steering
    from atomic.control.operations import upkeep as upkeep
else:

    def __getattr__(name: str) -> object:
        if importlib.util.find_spec(f"{__name__}.{name}") is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
