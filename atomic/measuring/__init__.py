"""What stored runs can tell: what they cost, where two of them parted, and how to play one again in a test."""
