"""Prints the schemas that `hidden` registers. schemas.txt is its output under release 0.2.0."""

import hidden  # noqa: F401
import torch

schemas = map(str, torch._C._jit_get_all_schemas())
print("\n".join(sorted(schema for schema in schemas if schema.startswith("hidden::"))))
