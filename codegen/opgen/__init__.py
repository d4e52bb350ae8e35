"""Generate complete PyTorch operators from one YAML entry and a kernel."""

__version__ = "0.1.0"
