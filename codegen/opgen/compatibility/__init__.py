"""`opgen check --against`: what a change to ops.yaml does to callers and saved programs."""
