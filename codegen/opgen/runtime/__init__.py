"""Files that opgen copies into a generated package, which needs only torch at run time."""
