"""Starting a private Ray, or joining a cluster."""

import logging
import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray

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
    with ExitStack() as guards:
        try:
            _keep_to_loopback(guards)
        except (ImportError, AttributeError) as error:
            raise UsageError(
                f"Ray {ray.__version__} cannot be kept to this machine ({error}). Install the "
                "version that mylib's `ray` extra names, or start a cluster and give its address."
            ) from error
        ray.init("local", include_dashboard=False, logging_level=logging.WARNING)


def start_actor(kind: type, options: Mapping[str, Any] | None, *args: Any) -> Any:
    """By default actors reserve no core, so that none waits for one, and spread over the nodes."""
    connect()
    placed = {"num_cpus": 0, "scheduling_strategy": "SPREAD", **(options or {})}
    return ray.remote(kind).options(**placed).remote(*args)


def _keep_to_loopback(guards: ExitStack) -> None:
    from ray._private import node, ray_constants

    variables = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    guards.enter_context(patch.dict(os.environ, variables))
    guards.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # Even with the dashboard and usage statistics off, this process would ask the metadata
    # addresses of three cloud providers where it is running.
    guards.enter_context(patch.object(node.Node, "start_api_server"))


def _join(address: str) -> None:
    problem = f"Cannot join a Ray cluster at {address}"
    if address != "auto":
        try:
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it has no host and port")
            # Ray would go on trying for minutes.
            socket.create_connection((parts.hostname, parts.port), _KNOCK_SECONDS).close()
        except ValueError as error:
            raise UsageError(f"{problem}: {error}. Give HOST:PORT of its head.") from error
        except OSError as error:
            raise UsageError(f"{problem}: {error}. Is its head running there?") from error
    # Except through Ray's client, a program joins by way of a node on its own machine.
    if not address.startswith("ray://") and not _has_local_node():
        head = "HOST:PORT" if address == "auto" else address
        raise UsageError(
            f"{problem}: this machine is not one of its nodes. Run the script on one, or first run "
            f"`ray start --address={head}` here."
        )
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError) as error:
        raise UsageError(f"{problem}: {error}. Is this machine one of its nodes?") from error


def _has_local_node() -> bool:
    names = (process.info["name"] or "" for process in psutil.process_iter(["name"]))
    return any(name.startswith("raylet") for name in names)
