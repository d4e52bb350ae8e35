"""Finds the GPUs that CUDA would show to this process."""

from __future__ import annotations

import os
import re

from .programs import output_of


def visible_gpus() -> list[int]:
    """The compute capabilities, such as 89, of the GPUs that CUDA may show to this process."""
    listed = output_of("nvidia-smi", "--query-gpu=compute_cap,uuid", "--format=csv,noheader")
    rows = re.findall(r"^(\d+)\.(\d), (\S+)$", listed, re.MULTILINE)
    cards = {uuid: int(major + minor) for major, minor, uuid in rows}
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return list(cards.values())
    visible: list[str] = []
    for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
        meant = _cards_meant(entry.strip(), list(cards))
        if not meant:
            break  # CUDA too ignores all that follows an invalid entry
        visible += meant
    return [cards[uuid] for uuid in visible]


def _cards_meant(entry: str, uuids: list[str]) -> list[str]:
    """The GPUs that an entry of CUDA_VISIBLE_DEVICES may mean. `uuids` are in PCI bus order."""
    if entry.isdecimal() and int(entry) < len(uuids):
        # By default CUDA puts first the card that it takes for the fastest, which nothing tells.
        is_by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        return [uuids[int(entry)]] if is_by_bus else uuids
    if entry.startswith("MIG-"):  # a part of some card
        return uuids
    matching = [uuid for uuid in uuids if entry.startswith("GPU-") and uuid.startswith(entry)]
    return matching if len(matching) == 1 else []
