"""Drafts what recorded calls show of an op, for `opgen import --calls`."""
