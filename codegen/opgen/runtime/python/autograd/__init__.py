"""The autograd node, and what formulas are written with."""
