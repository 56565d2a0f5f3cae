"""Fitting a model: its default budget, and the one training loop."""
