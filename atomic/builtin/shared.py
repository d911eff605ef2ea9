"""What several built-in workflows need."""

from atomic import InvalidInput

READ_ONLY = ("read", "grep", "find", "ls")


def at_least(least: int, **inputs: int) -> None:
    for name, value in inputs.items():
        if value < least:
            raise InvalidInput(f"Input {name} must be {least} or more, not {value}.")
