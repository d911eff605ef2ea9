"""Wire formats, the model catalog, routing and retries."""
