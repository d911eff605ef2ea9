"""Tracks what a run does to files, so that a resume and a fork can tell whether its changes are there."""
