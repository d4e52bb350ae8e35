"""`opgen import`, and what `opgen init` reads from an existing repository."""
