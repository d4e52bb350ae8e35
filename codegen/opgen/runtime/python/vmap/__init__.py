"""The batching rule of every op."""
