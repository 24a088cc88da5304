"""Joins the other hosts of a job. Nothing here looks for a cluster unless a flag asks it to."""

import dataclasses
import importlib.util
import ipaddress
import os
import socket

import jax
from jax._src import clusters, distributed

from capsjax.config import Config, option
from capsjax.errors import CapsjaxError
from capsjax.training import parallel

_CLUSTERS = ("auto", "slurm", "ompi", "mpi4py", "k8s", "gcetpu", "gketpu")  # as JAX names them
_JOINING_SECONDS = 300
_BIND_VARIABLE = "JAX_COORDINATOR_BIND_ADDRESS"


@dataclasses.dataclass(frozen=True)
class ClusterConfig(Config):
    """Several hosts: give --cluster, or else all of the next three."""

    cluster: str | None = option(None, "Read the hosts from the scheduler.", choices=_CLUSTERS)
    coordinator: str | None = option(None, "HOST:PORT of process 0.")
    num_processes: int | None = option(None, "The number of processes in the job.", at_least=1)
    process_id: int | None = option(None, "This process's number, from 0.", at_least=0)
    heartbeat_seconds: int = option(60, "End the job if a host is silent this long.", at_least=1)


def join(config: ClusterConfig) -> None:
    """Starts `jax.distributed` if `config` asks for it. It must precede any other use of JAX."""
    explicit = (config.coordinator, config.num_processes, config.process_id)
    if config.cluster is None and all(value is None for value in explicit):
        return
    if config.cluster is None and None in explicit:
        raise CapsjaxError("Give all of --coordinator, --num_processes and --process_id.")
    if config.num_processes and (config.process_id or 0) >= config.num_processes:
        raise CapsjaxError(f"--process_id must be below --num_processes={config.num_processes}.")
    if config.cluster == "mpi4py" and not importlib.util.find_spec("mpi4py"):
        raise CapsjaxError("--cluster=mpi4py needs that package: pip install mpi4py.")
    # The loop handles SIGTERM itself, in the same way with one process and with many.
    jax.config.update("jax_enable_preemption_service", False)
    method = None if config.cluster == "auto" else config.cluster or "deactivate"
    coordinator = config.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    count, index = config.num_processes, config.process_id
    try:
        if config.cluster:  # JAX would find the same, but then listen on every interface
            coordinator, count, index, _ = clusters.ClusterEnv.auto_detect_unset_distributed_params(
                coordinator, count, index, None, method, _JOINING_SECONDS
            )
        if coordinator is None or count is None or index is None:
            raise ValueError(f"--cluster={config.cluster} finds none")
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method=method,
            initialization_timeout=_JOINING_SECONDS,
            coordinator_bind_address=_bind_address(coordinator, count, index),
            heartbeat_timeout_seconds=config.heartbeat_seconds,
        )
    except CapsjaxError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        raise CapsjaxError(
            f"Cannot join the cluster: {str(error).splitlines()[0].rstrip('.')}.\n"
            "Run under the scheduler, or give --coordinator, --num_processes and --process_id."
        ) from error
    # The first collective has a short time limit, so it is made while the hosts are together.
    parallel.gathered(0)


def is_coordinator() -> bool:
    """Whether this process runs the job's coordination. On a TPU pod it need not be the leader."""
    return distributed.global_state.service is not None


def _bind_address(coordinator: str, count: int, index: int) -> str:
    """Where process 0 listens: on the coordinator's own address, if the others can reach that."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise CapsjaxError(f"--coordinator must be HOST:PORT, not {coordinator}.")
    if chosen := os.environ.get(_BIND_VARIABLE):
        return chosen
    host = host.strip("[]")
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        if index:  # a name may be published only once its host has started
            return coordinator
        raise CapsjaxError(
            f"The coordinator's name, {host}, has no address here. Give process 0's address as "
            f"--coordinator=ADDRESS:{port}."
        ) from error
    addresses = {str(place[0]): (family, place) for family, *_, place in found}
    # Debian and others give a host's own name the address 127.0.1.1, on that host alone.
    means_loopback = host in addresses or "localhost" in host.lower() or _is_on_one_host(count)
    usable = [
        each
        for address, each in addresses.items()
        if means_loopback or not ipaddress.ip_address(address).is_loopback
    ]
    if not usable:
        raise CapsjaxError(
            f"Here {host} is {', '.join(addresses)}, which no other host can reach.\nPass "
            f"--coordinator=ADDRESS:{port} with process 0's address on the network, or "
            f"--coordinator=localhost:{port} if all the processes are on this host."
        )
    if index == 0 and not any(_is_of_this_host(*each) for each in usable):
        raise CapsjaxError(
            f"Process 0 must listen on {coordinator}, which is no address of its host.\nCorrect "
            f"--coordinator, or if it is forwarded here, set {_BIND_VARIABLE}=ADDRESS:{port}."
        )
    return coordinator


def _is_on_one_host(count: int) -> bool:
    """Whether the job's processes are known to share this host, by what their launcher says."""
    here = (os.environ.get(name) for name in ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"))
    return count == 1 or os.environ.get("SLURM_STEP_NUM_NODES") == "1" or str(count) in here


def _is_of_this_host(family: int, place: tuple) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.bind(place)
    except OSError:
        return False
    return True
