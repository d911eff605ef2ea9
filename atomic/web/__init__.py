"""The HTTP side of `atomic serve`: pages and webhooks."""
