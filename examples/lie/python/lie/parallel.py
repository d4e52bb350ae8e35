"""The same as `opgen.parallel`, for users who have no opgen."""

from ._generated._runtime.typed.parallel import *  # noqa: F403
