"""Worlds with exact dynamics, as batched generators and Gymnasium envs."""
