"""Turns runs into HTML and Markdown, for the web server and for reports."""
