"""Runs built ops on drawn inputs: `opgen test` and `opgen bench`."""
