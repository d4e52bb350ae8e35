"""`opgen.load`: from a spec to a package, in a process that goes on running."""
