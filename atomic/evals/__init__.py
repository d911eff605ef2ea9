"""Evals: trials of a workflow on cases or on past runs, with their scores and their statistics."""
