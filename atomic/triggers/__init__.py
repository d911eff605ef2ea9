"""Starts runs from webhooks, polling and labelled issues."""
