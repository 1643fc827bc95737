"""The same batches on workers that cannot see the batch folder, and go through the real relay and sync agent."""

import io
import os
import zipfile
from pathlib import Path

import psutil
from helpers import ROOT

from chaos.growing import Search
from chaos.workloads import Evaluation, Map, Suite
from pacecar.engines import bundle
from pacecar.worker.remote import relay

POOL = "apart"
ENGINES = ROOT / "tests/supervisor/site"


def share_bundle(folder):
    """Unpack our code once for all the workers of a run."""
    zipfile.ZipFile(io.BytesIO(bundle.archive())).extractall(path := os.path.join(folder, "bundle"))
    os.environ["TEST_BUNDLE"] = path


def is_in_setup(process):
    """Whether it is of a job that does not listen yet. A pool's `setup` may take any time, so that has no limit."""
    try:
        scratch = Path(process.cwd())
    except psutil.Error:
        return False
    return (scratch / bundle.ARCHIVE).exists() and not (scratch / relay.SOCKET).exists()


class RemoteMap(Map):
    POOL = POOL


class RemoteSuite(Suite):
    POOL = POOL


class RemoteSearch(Search):
    POOL = POOL


class RemoteEvaluation(Evaluation):
    POOL = POOL


ALL = (RemoteMap, RemoteSuite, RemoteSearch, RemoteEvaluation)
