"""Chats: the actor behind a session, and the journal rows that keep its conversation."""
