"""`tensorgraph serve`: loads the models, listens, watches the folders, and drains on a signal."""

import asyncio
import contextlib
import functools
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
import uvloop

from tensorgraph.kernels import settings
from tensorgraph.serving import config, rest
from tensorgraph.serving.connection import Connection
from tensorgraph.serving.failures import invalid, log
from tensorgraph.serving.flags import GRPC_PORT
from tensorgraph.serving.models import Models

IDLE_SECONDS = 620  # Longer than load balancers keep a connection, so that they never send on one that we close.


def serve(flags: Any) -> None:
    _tune_process(flags)
    uvloop.run(_serve(flags))


def _tune_process(flags: Any) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    threads = flags.tensorflow_intra_op_parallelism or flags.tensorflow_session_parallelism
    settings.set_intra_op_parallelism_threads(threads)
    sys.setswitchinterval(1e-4)  # Or a thread that compiles would hold up each request for several times 5 ms.
    gc.freeze()  # What has been imported stays, so no collection needs to stop requests to look at it.


async def _serve(flags: Any) -> None:
    if flags.port == 0 and not (flags.rest_api_port or flags.grpc_socket_path):
        raise invalid("There is nothing to listen on: give --port or --rest_api_port.")
    if flags.rest_api_port and flags.rest_api_port == flags.port:
        raise invalid("--port and --rest_api_port must differ.")
    models, stop = Models(flags), asyncio.Event()
    application, applied = rest.Application(models), config.from_flags(flags)
    await models.configure(applied, at_start=True)
    if not models.is_ready():
        missing = [name for name, model in models.by_name.items() if not model.versions]
        if not flags.file_system_poll_wait_seconds:
            raise invalid(f"These models have no version that can be loaded: {missing}.")
        log.warning("Waiting for a version of %s: a SavedModel in a folder with a number for its name.", missing)

    async def reread() -> None:
        nonlocal applied
        if (wanted := config.from_flags(flags)) != applied:
            await models.configure(wanted)
            applied = wanted

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    seconds = models.pending.seconds + 1
    http = _listen_http(application, flags, seconds)
    grpc = await _listen_grpc(models)
    running = [asyncio.create_task(http.serve([http.socket]))] if http else []
    polls = {models.refresh: flags.file_system_poll_wait_seconds, reread: flags.model_config_file_poll_wait_seconds}
    watchers = [asyncio.create_task(_repeat(action, period)) for action, period in polls.items() if period]
    await stop.wait()
    log.info("Finishing the requests under way.")
    for watcher in watchers:
        watcher.cancel()
    if http:
        http.should_exit = True
    await asyncio.gather(*running, *([grpc.stop(seconds)] if grpc else []))


class _HttpServer(uvicorn.Server):
    socket: Any
    capture_signals: Any = contextlib.nullcontext  # It would raise the signal again, before gRPC has drained.


def _listen_http(application: rest.Application, flags: Any, drain_seconds: float) -> _HttpServer | None:
    if not flags.rest_api_port:
        return None
    lean: dict[str, Any] = dict.fromkeys(["access_log", "proxy_headers", "server_header", "date_header"], False)
    lean |= {"ws": "none", "lifespan": "off", "log_config": None}
    timeouts: dict[str, Any] = {"timeout_keep_alive": IDLE_SECONDS, "timeout_graceful_shutdown": drain_seconds}
    connection: Any = functools.partial(Connection, seconds=flags.rest_api_timeout_in_ms / 1000)
    server = _HttpServer(uvicorn.Config(application, http=connection, **lean, **timeouts))
    family = socket.AF_INET6 if ":" in flags.host else socket.AF_INET
    server.socket = socket.create_server((flags.host, flags.rest_api_port), family=family, backlog=2048)
    log.info("Listening for REST on %s.", _address(flags.host, flags.rest_api_port))
    return server


async def _listen_grpc(models: Models) -> Any:
    flags = models.flags
    addresses = [] if flags.port == 0 else [_address(flags.host, flags.port or GRPC_PORT)]
    addresses += [f"unix:{flags.grpc_socket_path}"] if flags.grpc_socket_path else []
    if not addresses:
        return None
    from tensorgraph.serving import rpc  # Importing gRPC takes a tenth of a second.

    server = rpc.new_server(models)
    for address in addresses:
        try:
            server.add_insecure_port(address)
            log.info("Listening for gRPC on %s.", address)
        except RuntimeError:
            problem = f"Cannot listen for gRPC on {address}. Is another server using it?"
            if flags.port or flags.grpc_socket_path or not flags.rest_api_port:
                raise invalid(problem) from None
            log.warning("%s Only REST is served.", problem)
    await server.start()
    return server


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _repeat(action: Callable[[], Awaitable[None]], seconds: int) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await action()
        except Exception as error:
            log.error("Serving goes on as before: %s", error)
