"""Ops that write to their arguments."""
