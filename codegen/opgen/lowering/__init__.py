"""Decides what generated code does. The emitters only print it."""
