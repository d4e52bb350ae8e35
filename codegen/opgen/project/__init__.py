"""A project's files on disk: which are opgen's, which are stale, and how they are written."""
