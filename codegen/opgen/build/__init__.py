"""Compiles what `opgen generate` left. A copy of this package is each project's build backend."""
