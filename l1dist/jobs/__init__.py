"""The jobs, and the one runner that takes any of them from its settings to its summary."""
