"""The Python outputs."""
