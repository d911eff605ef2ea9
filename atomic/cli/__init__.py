"""The command line."""


def main() -> None:
    """Run the `atomic` command."""
    import gc

    gc.disable()  # Importing makes many objects and no garbage.
    from atomic.cli.output import escape_unencodable
    from atomic.cli.root import root

    gc.freeze()
    gc.enable()
    escape_unencodable()
    root(prog_name="atomic")
