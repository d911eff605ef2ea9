"""Sessions: conversations with an agent, as programs and interfaces use them."""
