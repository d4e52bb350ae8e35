"""`opgen bench`: how fast each built op is."""
