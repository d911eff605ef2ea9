"""The terminal itself: its screen, keys, colours and lines of text."""
