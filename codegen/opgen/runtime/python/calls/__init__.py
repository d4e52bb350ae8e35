"""What every op's printed kernels are written with: checks, results, autocast and wrappers."""
