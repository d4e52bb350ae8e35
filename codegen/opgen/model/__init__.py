"""The checked, immutable description of a project, in schema terms. Nothing here knows C++."""
