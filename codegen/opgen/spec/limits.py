"""Bounds on what an ops.yaml may hold. They are far above real use."""

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_OPS = 10_000
MAX_NESTING = 32
MAX_NODES = 1_000_000  # after aliases are expanded
MAX_EXPANDED_CHARACTERS = 2 * MAX_FILE_BYTES
MAX_EXPRESSION_LENGTH = 4_000
MAX_EXPRESSION_DEPTH = 50
MAX_EXPRESSION_NODES = 50_000  # once each `in` and chain of comparisons is written out
MAX_LET_NODES = 2_000  # once the names in it are written out
MAX_ARGUMENTS = 64  # torch's dispatcher takes no more
MAX_NAME_LENGTH = 100
MAX_LIST_SIZE = 1_000  # the N of int[N]
MAX_ALIGNMENT = 64  # in bytes: what the CPU's allocator gives
MAX_INSTANCES = 1_000  # of one kernel's template
