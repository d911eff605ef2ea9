"""Plans: workflows written in TOML, whose agents hand files on and may ask to replan."""
