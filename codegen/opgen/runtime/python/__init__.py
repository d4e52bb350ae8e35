"""Support code for the generated package."""
