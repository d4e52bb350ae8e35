import what_it_needs_in_turn  # noqa: F401
