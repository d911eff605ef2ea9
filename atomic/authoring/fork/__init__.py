"""How a fork's steps take their results from the run that it was forked from."""
