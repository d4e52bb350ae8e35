"""The C++ outputs."""
