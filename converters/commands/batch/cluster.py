"""Runs a batch's steps as Ray tasks."""

import logging
import os
import socket
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from converters import sources
from converters.commands.batch.task import StepResult, Task
from converters.engine.memory_limit import DEFAULT_LIMIT, MemoryLimit
from converters.errors import ConversionError, UsageError, reason
from converters.planning.request import Request
from converters.storage import locate
from converters.support import plugins

# Ray runs a task again if its worker or node dies.
_RETRIES = 3
_CONNECT_SECONDS = 5
# Ray's word for a new cluster on this machine.
_LOCAL = "local"


def on_ray(tasks: Sequence[Task], source: str, request: Request) -> Generator[StepResult, None, None]:
    """Gives the results in the order of the tasks. Closing it cancels those that are left."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = plugins.require("ray", "ray", "--engine ray")
    address = os.environ.get("RAY_ADDRESS") or _LOCAL
    cores = request.options.workers or 1
    memory = request.options.max_memory or DEFAULT_LIMIT
    request = replace(request, options=replace(request.options, workers=cores, max_memory=memory))

    is_our_connection = not ray.is_initialized()
    if is_our_connection:
        _connect(ray, address)
    pending: deque[Any] = deque()
    try:
        if address == _LOCAL:
            _require_room(ray, cores, memory)
        run_on_a_node = ray.remote(num_cpus=cores, memory=memory, max_retries=_RETRIES)(_run)
        shared_request = ray.put(request)
        pending.extend(run_on_a_node.remote(task, source, shared_request) for task in tasks)
        for task in tasks:
            result = _wait_for(ray, pending[0], task)
            pending.popleft()
            yield result
    finally:
        for reference in pending:
            ray.cancel(reference)
        if is_our_connection:
            ray.shutdown()


def _run(task: Task, source: str, request: Request) -> StepResult:
    """What a node does."""
    try:
        found = sources.find(locate(source))
    except ConversionError as error:
        return task.failed(error, advice=" Every node must be able to read the source.")
    return task.run(found, request, MemoryLimit(request.options.max_memory, request.options.workers))


def _wait_for(ray: Any, reference: Any, task: Task) -> StepResult:
    try:
        result: StepResult = ray.get(reference)
    except ray.exceptions.RayError as error:
        last_line = str(error).strip().splitlines()[-1]
        return task.failed(ConversionError(f"Ray could not finish it: {last_line}"))
    return result


def _connect(ray: Any, address: str) -> None:
    settings: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address == _LOCAL:
        settings |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        # Ray otherwise replaces the loopback address with the machine's public one.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        _require_listener(address)
        ray.init(address, **settings)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot reach Ray at {address} ({reason(error)}). Check or unset RAY_ADDRESS.") from error


def _require_listener(address: str) -> None:
    """Fails within seconds on a dead address, which Ray itself would keep trying for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()


def _require_room(ray: Any, cores: int, memory: int) -> None:
    """Ray would wait for ever for a node that is large enough, which only a real cluster may still get."""
    resources = ray.cluster_resources()
    if resources["CPU"] < cores or resources["memory"] < memory:
        raise UsageError(
            "This machine has too few cores or too little memory for one step. Lower --workers or --max-memory."
        )
