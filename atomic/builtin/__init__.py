"""Workflows that ship with Atomic, written on the public API.

Stored runs replay on these, so step names, prompts and schemas must stay as they are. A class's docstring is a part of
its JSON Schema, which is why the classes here are described in comments.
"""
