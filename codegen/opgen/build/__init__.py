"""Compiles what `opgen generate` left.

A copy of this package is each project's build backend, so it imports nothing else of opgen's.
"""
