"""The coding agent pi, on the workloads that it shares with Atomic's own agent."""
