"""A run's graph: its layout, its drawing and its cards."""
