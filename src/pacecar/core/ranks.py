"""The ranks of a distributed task: which one this process is, and which one printed a line."""

from __future__ import annotations

import os
import re
import sys

KEY = "_rank"  # in an event from any rank but 0

# torchrun marks the lines of the local ranks in PET_TEE, each a single digit. Rank 0's stay as they are, since
# marking turns every redraw of a progress bar into a line.
TORCHRUN_DEFAULTS = {
    "PET_TEE": ",".join(f"{rank}:3" for rank in range(1, 10)),
    "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "[rank${rank}]:",
}
# An inner launcher's come first: one task of srun may start many ranks.
_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"LOCAL_RANK", b"NODE_RANK", b"SLURM_PROCID")
_MARK = re.compile(r"(?=\[)(?:\[node (\d{1,6}) \S{1,253}\] )?(?:\[rank(\d{1,6})\]:)?")
_in_process_group: dict[int, int] = {}  # by pid, since the group forgets it when it is destroyed


def current() -> int:
    """Return this process's rank, which is 0 in a task that is not distributed."""
    distributed = sys.modules.get("torch.distributed")  # torch.multiprocessing.spawn sets no variable
    if hasattr(distributed, "get_rank") and distributed and distributed.is_initialized():
        _in_process_group[os.getpid()] = distributed.get_rank()
    if _in_process_group and os.getpid() in _in_process_group:
        return _in_process_group[os.getpid()]
    environment = getattr(os.environ, "_data", os.environb)  # a miss in os.environ costs more than the rest of a `log`
    for name in _VARIABLES:
        if (rank := environment.get(name, b"")).isdigit() and (int(rank) or name != b"LOCAL_RANK"):
            return int(rank)
    return 0


def node_mark(node: int, host: str) -> str:
    return f"[node {node} {host}] "


def unmark(line: str) -> tuple[int, str]:
    """Split a line into the rank that torchrun's mark or a node's gives, and the rest."""
    mark = _MARK.match(line)
    return (int(mark[2] or mark[1] or 0), line[mark.end() :]) if mark else (0, line)
