"""Imported after torch, it keeps the collector from walking torch's objects, as at every exit."""

import gc

gc.freeze()
