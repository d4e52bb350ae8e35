"""Points a copied module's `torch.ops.myops` at the ops of its own load."""

from __future__ import annotations

import ast

from opgen.model.project import Project


class NamespaceRenamer(ast.NodeTransformer):
    """Keeps a wrapper from calling the installed package's ops, which an edit doesn't reach."""

    def __init__(self, project: Project, namespace: str) -> None:
        self.project = project
        self.namespace = namespace

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._is_namespace(node):
            node.attr = self.namespace
            return node
        is_by_hand = self._is_namespace(node.value) and node.attr not in self.project.overloads
        return node if is_by_hand else self.generic_visit(node)

    def _is_namespace(self, node: ast.expr) -> bool:
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("torch"), "ops"), name):
                return name == self.project.namespace
        return False
