"""In a project's copy of this package, the file of the same name from the runtime stands here."""

from opgen.runtime.python.spec_file import decode, digest

__all__ = ["decode", "digest"]
