"""What a fork is told as it is admitted, and what it reports."""
