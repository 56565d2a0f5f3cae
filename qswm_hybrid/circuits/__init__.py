"""Circuits and their simulators. Importing this package loads neither torch nor PennyLane."""

SIMULATORS = {
    "fused": "exact; merges the circuit's gates into a few tensor products (the default)",
    "default.qubit": "exact; PennyLane's reference simulator, gate by gate",
}
