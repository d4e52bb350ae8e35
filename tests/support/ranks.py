"""`python ranks.py FILE COUNT` runs that file's `main` on gloo processes, over loopback."""

import datetime
import os
import runpy
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.tensor
import torch.multiprocessing


def _rank(rank, count, folder, main):
    timeout = datetime.timedelta(seconds=120)
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timeout, count, rank)
    main()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # The ranks share one pipe, so each line must be one write, even under PYTHONUNBUFFERED.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    torch.set_num_threads(1)
    main, count = runpy.run_path(sys.argv[1])["main"], int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        # Forked, so that they share the seconds that the imports took.
        torch.multiprocessing.start_processes(
            _rank, (count, folder, main), count, start_method="fork"
        )
