"""Runs a batch's steps as Ray tasks."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from converters import sources
from converters.engine.memory_limit import DEFAULT_LIMIT, MemoryLimit
from converters.errors import ConversionError, UsageError, reason
from converters.planning.request import Request
from converters.sources import Found
from converters.storage import locate
from converters.support import plugins

Result = TypeVar("Result", covariant=True)

# Ray runs a task again if its worker or node dies.
_RETRIES = 3
_CONNECT_SECONDS = 5


class Task(Protocol[Result]):
    def run(self, found: Found, request: Request, memory_limit: MemoryLimit) -> Result: ...
    def result(self, status: str, error: str) -> Result: ...


def _run(task: Task[Result], source: str, request: Request) -> Result:
    try:
        found = sources.find(locate(source))
    except ConversionError as error:
        return task.result("failed", f"{error} Every node must be able to read the source.")
    return task.run(found, request, MemoryLimit(request.options.max_memory, request.options.workers))


def on_ray(tasks: Sequence[Task[Result]], source: str, request: Request) -> Iterator[Result]:
    """Gives the results in the order of the tasks."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = plugins.require("ray", "ray", "--engine ray")
    is_ours = not ray.is_initialized()
    if is_ours:
        _connect(ray)
    pending = []
    try:
        cores, memory = request.options.workers or 1, request.options.max_memory or DEFAULT_LIMIT
        _require_room(ray, cores, memory)
        remote = ray.remote(num_cpus=cores, memory=memory, max_retries=_RETRIES)(_run)
        shared = ray.put(replace(request, options=replace(request.options, workers=cores, max_memory=memory)))
        pending = [remote.remote(task, source, shared) for task in tasks]
        for task in tasks:
            try:
                result = ray.get(pending[0])
            except ray.exceptions.RayError as error:
                result = task.result("failed", f"Ray could not finish it: {str(error).strip().splitlines()[-1]}")
            del pending[0]
            yield result
    finally:
        for reference in pending:
            ray.cancel(reference)
        if is_ours:
            ray.shutdown()


def _connect(ray: Any) -> None:
    address = os.environ.get("RAY_ADDRESS") or "local"
    private = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    if private:
        # Ray otherwise replaces the loopback address with the machine's public one.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        # Ray itself would keep trying a dead address for many minutes.
        if (url := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **private)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot reach Ray at {address} ({reason(error)}). Check or unset RAY_ADDRESS.") from error


def _require_room(ray: Any, cores: int, memory: int) -> None:
    """Ray would wait for ever for a node that is large enough. A cluster that scales may still get one."""
    resources = ray.cluster_resources()
    if os.environ.get("RAY_ADDRESS", "local") == "local" and (resources["CPU"] < cores or resources["memory"] < memory):
        raise UsageError(
            "This machine has too few cores or too little memory for one step. Lower --workers or --max-memory."
        )
