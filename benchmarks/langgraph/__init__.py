"""LangGraph, with `SqliteSaver` and `durability="sync"`."""
