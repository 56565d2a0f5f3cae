"""The classical parts of a model: how values become numbers and back, and the networks between."""
