"""Plain functions on tensors: states, channels and measurements."""
