"""The command line."""

import gc

from atomic.system.garbage import fewer_collections

_OBJECTS_OF_IMPORTS = 200_000
"""More objects than any command makes as it imports what it needs. No collection is worth its time before that."""


def main() -> None:
    """Run the `atomic` command."""
    with fewer_collections(_OBJECTS_OF_IMPORTS):
        from atomic.cli.output import escape_unencodable
        from atomic.cli.root import root

        gc.freeze()
        escape_unencodable()
        root(prog_name="atomic")
