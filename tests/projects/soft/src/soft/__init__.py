import torch  # noqa: F401

from ._C import row_sums, shrink  # noqa: F401
