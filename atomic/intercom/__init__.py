"""Intercom carries messages between chats, stages, subagents and programs.

`service.Intercom` opens mailboxes. Each is an actor (`actor`), which its owner uses through a `mailbox.Mailbox`.
`routing` takes a message to its address. A message for a run becomes one of that run's events, and one for a session
goes into the journal's mail tables (`storage`).
"""
