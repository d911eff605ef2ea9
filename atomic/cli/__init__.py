"""The command line."""

import gc


def main() -> None:
    """Run the `atomic` command."""
    gc.disable()  # Importing makes many objects and no garbage.
    from atomic.cli.output import escape_unencodable
    from atomic.cli.root import root

    gc.freeze()
    gc.enable()
    escape_unencodable()
    root(prog_name="atomic")
