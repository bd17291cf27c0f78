"""Starting a private Ray, or joining a cluster."""

import logging
import os
import socket
from collections.abc import Mapping
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants

from mylib.core.errors import UsageError

_KNOCK_SECONDS = 5.0


def connect(address: str | None = None) -> None:
    """Join the cluster at `address` or `RAY_ADDRESS` or, with neither, start a Ray on loopback.

    It does nothing if Ray is already running. A Ray that it starts ends with this process.
    """
    if ray.is_initialized():
        return
    if (address := address or os.environ.get("RAY_ADDRESS")) and address != "local":
        return _join(address)
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),  # so, loopback
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this process would ask the metadata
        # addresses of three cloud providers where it is running.
        patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.WARNING)


def start_actor(kind: type, options: Mapping[str, Any] | None, *args: Any) -> Any:
    """By default actors reserve no core, so that none waits for one, and spread over the nodes."""
    connect()
    placed = {"num_cpus": 0, "scheduling_strategy": "SPREAD", **(options or {})}
    return ray.remote(kind).options(**placed).remote(*args)


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray would go on trying for minutes
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it has no host and port")
            socket.create_connection((parts.hostname, parts.port), _KNOCK_SECONDS).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot join a Ray cluster at {address}: {error}. Give HOST:PORT of its head."
        ) from error
