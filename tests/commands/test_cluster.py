"""Where a coordinator listens. Names and schedulers are imitated, and only loopback is bound."""

import contextlib
import socket
import sys
import time

import jax
import psutil
import pytest

from capsjax.cli import cluster
from capsjax.errors import CapsjaxError
from tests import processes

ADDRESSES = {"debian": ["127.0.1.1"], "node0": ["192.0.2.1"], "both": ["127.0.1.1", "192.0.2.1"]}
ADDRESSES |= {"localhost": ["127.0.0.1"], "127.0.0.1": ["127.0.0.1"], "other": ["192.0.2.2"]}


@pytest.fixture
def listens(monkeypatch):
    """Joins as if on the host 192.0.2.1, and gives the address that JAX is told to bind."""

    def resolve(host, *_, **__):
        if host not in ADDRESSES:
            raise socket.gaierror("Name or service not known")
        return [(socket.AF_INET, 0, 0, "", (address, 0)) for address in ADDRESSES[host]]

    def join(**flags):
        cluster.join(cluster.ClusterConfig(**flags))
        return calls[-1]["coordinator_bind_address"] if calls else None

    calls = []
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(cluster, "_is_of_this_host", lambda _, place: place[0] != "192.0.2.2")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    return join


def test_nothing_looks_for_a_cluster_unless_asked(listens, monkeypatch):
    monkeypatch.setattr(cluster, "clusters", None)
    assert listens() is None
    assert listens(coordinator="127.0.0.1:9", num_processes=2, process_id=0) == "127.0.0.1:9"


@pytest.mark.parametrize("host", ["node0", "both", "localhost"])
def test_a_name_is_listened_on_alone(listens, host):
    assert listens(coordinator=f"{host}:9", num_processes=2, process_id=0) == f"{host}:9"


@pytest.mark.parametrize(
    ("host", "index", "message"),
    [
        ("debian", 0, "127.0.1.1, which no other host can reach"),
        ("debian", 1, "--coordinator=localhost:9"),
        ("other", 0, "no address of its host"),
        ("unknown", 0, "has no address"),
    ],
)
def test_a_name_that_the_others_would_wait_for_in_vain_is_refused(listens, host, index, message):
    with pytest.raises(CapsjaxError, match=message):
        listens(coordinator=f"{host}:9", num_processes=2, process_id=index)


def test_only_process_0_must_have_the_address_and_it_may_be_forwarded(listens, monkeypatch):
    for name in ("other:9", "unknown:9"):
        assert listens(coordinator=name, num_processes=2, process_id=1) == name
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "192.0.2.1:8")
    assert listens(coordinator="other:9", num_processes=2, process_id=0) == "192.0.2.1:8"


def test_a_schedulers_address_is_listened_on_alone(listens, monkeypatch):
    job = {"JOB_ID": 1, "NTASKS": 2, "PROCID": 0, "LOCALID": 0, "STEP_NUM_NODES": 2}
    for name, value in (job | {"STEP_NODELIST": "node[0-1]"}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert listens(cluster="slurm").startswith("node0:")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "debian")
    with pytest.raises(CapsjaxError, match="no other host can reach"):
        listens(cluster="slurm")
    assert listens(cluster="slurm", coordinator="node0:9") == "node0:9"
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "1")
    assert listens(cluster="slurm").startswith("debian:")


def test_a_missing_scheduler_or_mpi4py_is_named(listens, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(CapsjaxError, match="Run under the scheduler"):
        listens(cluster="slurm")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(CapsjaxError, match="pip install mpi4py"):
        listens(cluster="mpi4py")


@pytest.mark.slow
def test_a_real_coordinator_that_slurm_names_listens_on_loopback_alone(monkeypatch):
    job = {"JOB_ID": 1, "NTASKS": 2, "PROCID": 0, "LOCALID": 0, "STEP_NODELIST": "localhost"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("JAX_COORDINATOR_PORT", processes.free_address().partition(":")[2])
    leader, bound = processes.start("capsjax", "report", "--cluster=slurm", forked=True), set()
    try:
        while not bound and leader.poll() is None:
            time.sleep(0.2)
            with contextlib.suppress(psutil.Error):
                sockets = psutil.Process(leader.pid).net_connections()
                bound = {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN}
    finally:
        leader.kill()
    assert bound and bound <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, processes.finish(leader)
