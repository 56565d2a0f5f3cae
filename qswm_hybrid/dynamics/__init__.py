"""The world model: beliefs, the rollout, and the parts that fit around it."""
