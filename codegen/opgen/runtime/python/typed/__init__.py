"""Tensor subclasses that keep their type. A package gets these if it declares `types`."""
