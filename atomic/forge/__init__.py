"""Talks to GitHub and Gitea: their issues, pull requests and checks. It knows nothing of runs."""
