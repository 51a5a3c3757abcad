"""Connects to Ray, or starts a local one, and runs functions as its tasks."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from converters.engine.memory_limit import DEFAULT_LIMIT
from converters.errors import ConversionError, UsageError, reason
from converters.planning.options import Options
from converters.support import plugins
from converters.support.text import counted, size_text

# Ray runs a task again if its worker or node dies.
_RETRIES = 3
_CONNECT_SECONDS = 5
_CANCEL_SECONDS = 10
# Ray's word for a new cluster on this machine.
_LOCAL = "local"
# Unless this is 0, Ray replaces the loopback address with the machine's public one, on Linux too.
_ACCEPTS_OTHER_NODES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def options_of_a_task(options: Options) -> Options:
    """A task uses what it asks Ray for, and not all that its node has."""
    cores, memory = options.workers or 1, options.max_memory or DEFAULT_LIMIT
    # A node may have another working folder.
    base = os.path.abspath(options.base) if options.base and os.path.exists(options.base) else options.base
    return replace(options, engine="local", workers=cores, max_memory=memory, base=base)


class Cluster:
    """A started task goes by Ray's reference to its result."""

    def __init__(self, ray: Any, options: Options) -> None:
        self._ray = ray
        self._cores = options.workers or 1
        self._memory = options.max_memory or DEFAULT_LIMIT
        self._running: set[Any] = set()

    def shared(self, value: object) -> Any:
        """Stands for a value among the arguments of many tasks, and sends it once."""
        return self._ray.put(value)

    def start(self, function: Callable[..., object], *arguments: object) -> Any:
        # Tasks are spread, since each node has a disk and a network of its own.
        remote = self._ray.remote(
            num_cpus=self._cores, memory=self._memory, max_retries=_RETRIES, scheduling_strategy="SPREAD"
        )
        task = remote(function).remote(*arguments)
        self._running.add(task)
        return task

    def next_ended(self) -> Any:
        """Waits for any task to end."""
        (task,), _ = self._ray.wait(list(self._running))
        return task

    def result(self, task: Any) -> Any:
        try:
            value = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            self._running.remove(task)
            last_line = str(error).strip().splitlines()[-1]
            raise ConversionError(f"Ray could not finish a task: {last_line}") from error
        self._running.remove(task)
        return value

    def cancel_the_rest(self) -> None:
        """Waits a moment for them to end, so that none writes into what is cleaned up next."""
        running = list(self._running)
        for task in running:
            self._ray.cancel(task)
        if running:
            self._ray.wait(running, num_returns=len(running), timeout=_CANCEL_SECONDS)

    def lack_of_room(self) -> str | None:
        """Says so if no node could run a task. A head often has no CPUs, and then Ray lists none."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if any(node.get("CPU", 0) >= self._cores and node.get("memory", 0) >= self._memory for node in nodes):
            return None
        return f"No Ray node has {counted(self._cores, 'core')} and {size_text(self._memory)} of memory for one task."


@contextmanager
def connected(options: Options, notify: Callable[[str], None]) -> Iterator[Cluster]:
    """Uses the calling program's Ray, or else the one in RAY_ADDRESS, or else a new one on loopback."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    address = os.environ.get("RAY_ADDRESS") or _LOCAL
    is_the_callers = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    is_local = address == _LOCAL and not is_the_callers
    with ExitStack() as stack:
        if is_local:
            stack.enter_context(_on_loopback())
        ray = _import_ray()
        if not is_the_callers:
            stack.callback(ray.shutdown)
            _connect(ray, address)
        cluster = Cluster(ray, options)
        stack.callback(cluster.cancel_the_rest)
        if lack := cluster.lack_of_room():
            if is_local:
                raise UsageError(f"{lack} Lower --workers or --max-memory.")
            notify(f"{lack} The tasks wait until the cluster gets one; otherwise lower --workers or --max-memory.")
        yield cluster


def _import_ray() -> Any:
    return plugins.require("ray", "ray", "--engine ray")


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray's processes read the variable when they import Ray, which this one may have done long ago."""
    earlier = os.environ.get(_ACCEPTS_OTHER_NODES)
    os.environ[_ACCEPTS_OTHER_NODES] = "0"
    constants = _import_ray()._private.ray_constants
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        # The program may go on to join a real cluster.
        if earlier is None:
            del os.environ[_ACCEPTS_OTHER_NODES]
        else:
            os.environ[_ACCEPTS_OTHER_NODES] = earlier
        constants.ENABLE_RAY_CLUSTER = constants.env_bool(_ACCEPTS_OTHER_NODES, not constants.IS_WINDOWS_OR_OSX)


def _connect(ray: Any, address: str) -> None:
    settings: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address == _LOCAL:
        settings |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        _require_listener(address)
        ray.init(address, **settings)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot reach Ray at {address} ({reason(error)}). Check or unset RAY_ADDRESS.") from error
    # Ray installs a handler that exits on the spot.
    if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)


def _require_listener(address: str) -> None:
    """Fails within seconds on a dead address, which Ray itself would keep trying for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
