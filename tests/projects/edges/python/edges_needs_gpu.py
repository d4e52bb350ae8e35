"""It must not keep the other ops from compiling."""

raise RuntimeError("this module needs a GPU")
