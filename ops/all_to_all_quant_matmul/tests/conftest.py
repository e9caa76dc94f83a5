import sys
from pathlib import Path

import pytest

# The helpers beside this file have names that no other operator uses.
sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from all_to_all_cluster import Cluster

    processes = Cluster(tmp_path_factory.mktemp("gloo") / "store")
    yield processes
    processes.close()
