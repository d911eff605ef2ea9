"""Unhinged, a port of Absurd to SQLite, which by default syncs every commit."""
