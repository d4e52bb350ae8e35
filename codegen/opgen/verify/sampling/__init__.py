"""The inputs that `opgen test` and `opgen bench` call an op with."""
