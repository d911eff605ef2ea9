"""Batches: one run of a workflow for each row of inputs."""
