"""How a dry run's steps get stand-ins for their results."""
