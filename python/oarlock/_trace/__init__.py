"""Runs an op's function on symbolic tensors, and records a launch plan."""
