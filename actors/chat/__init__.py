"""Chats: the actor behind a session, and where its conversation is kept."""
