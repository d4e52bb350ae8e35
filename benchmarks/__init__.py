"""`python -m benchmarks` measures every figure in docs/performance.md."""
