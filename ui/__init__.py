"""The terminal app. It draws subscribed state and sends operations, and holds no run logic."""
