"""Data by name: the built-in tasks, and `load_data`."""
