"""The same as `opgen.func`, for users who have no opgen."""

from ._generated._runtime.typed.func import *  # noqa: F403
