"""The three wire formats. Each turns a request into bytes, and events into an answer, with no I/O."""
