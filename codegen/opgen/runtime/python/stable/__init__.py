"""What `abi: stable` does in Python, since the stable C interface has no way to."""
