"""Jinja templates. They lay text out and decide nothing."""
