"""Intercom: messages between chats, stages, subagents and programs. It loads when the first mailbox opens."""
