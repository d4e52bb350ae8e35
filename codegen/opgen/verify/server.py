"""The process that workers fork from. It has imported torch, but has run nothing."""

from __future__ import annotations

import multiprocessing
import os
import sys


def start_server(will_compile: bool) -> None:
    """This needs no torch, so that the server and the caller can import it side by side."""
    # Importing Inductor asks for a GPU, which must not start CUDA before the fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if sys.platform != "win32":
        from multiprocessing import forkserver

        compiler = ["torch._inductor.compile_fx"] if will_compile else []
        modules = ["opgen.verify.conformance.runner", *compiler, "opgen.verify.frozen"]
        multiprocessing.set_forkserver_preload(modules)
        forkserver.ensure_running()
