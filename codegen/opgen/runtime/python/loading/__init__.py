"""What happens when a generated package is imported."""
