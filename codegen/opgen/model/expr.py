"""Checked expressions. Import this module as `e`, for both the nodes and the queries on them."""

from opgen.model.expr_nodes import *  # noqa: F403
from opgen.model.expr_queries import *  # noqa: F403
