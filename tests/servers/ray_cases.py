"""Run by test_servers.py, on a Ray cluster of two nodes on this machine."""

import os
import signal

import pytest
import ray
from ray.cluster_utils import Cluster

from trajlake.cli import SAMPLE
from trajlake.ingest import RayExecutor, cluster, ingest, verify
from trajlake.query import Lake

from manual import run_examples
from support import LABELS, ROOT, files_in, trajlake


@pytest.fixture(scope="module")
def address():
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        cluster.shutdown()


def test_the_command_gives_the_same_lake_as_a_local_ingest(address, tmp_path, sample):
    assert trajlake("ingest", SAMPLE, "--into", tmp_path, "--labels", LABELS, "--ray", address).returncode == 0
    assert Lake(tmp_path).episodes().equals(sample.episodes())


def test_a_worker_killed_after_staging_costs_nothing(address, tmp_path, sample, monkeypatch):
    class Dying(RayExecutor):
        def submit(self, fn, *args):
            def task(*args):
                result = fn(*args)
                (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return result
                os.kill(os.getpid(), signal.SIGKILL)

            return RayExecutor.submit(self, task, *args)

    monkeypatch.setattr(cluster, "_TASK_FILES", 3)
    with Dying(address) as executor:
        assert ingest(SAMPLE, tmp_path / "lake", labels=LABELS, executor=executor).added == 34
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2
    assert Lake(tmp_path / "lake").episodes().equals(sample.episodes())
    assert files_in(tmp_path / "lake/_meta/staging") == [] == verify(tmp_path / "lake")


def test_the_manual_s_examples(address, sample, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    run_examples(ROOT / "docs/scale.md", tmp_path, sample.path, needs="ray")
