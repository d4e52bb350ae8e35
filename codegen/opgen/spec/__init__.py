"""Reads an ops.yaml: its keys, its syntax, and the analysis that builds the model."""
