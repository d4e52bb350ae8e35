"""Compiles what `opgen generate` left.

A copy of this package is each project's build backend, so of opgen's other modules it imports
only `layout`, `spec_file` and `targets`, which are copied too.
"""
