"""Real calls: how they are seen, described and stored. `opgen record` and `watch` share this."""
