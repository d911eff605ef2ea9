"""Chats: the main one and a stage's, with their transcripts and commands."""
