"""Servers in processes of their own, and small models for them."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import tensorgraph as tf
from tensorgraph.formats import messages

PATIENCE = 120


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def together(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def taking(**specs):
    """A decorator that makes a signature. Each input is a (shape, dtype)."""
    return tf.function(input_signature=[tf.TensorSpec(*spec, name=name) for name, spec in specs.items()])


def save_scaler(folder, factor):
    model = tf.Module()
    model.factor = tf.Variable(float(factor))
    tf.saved_model.save(model, str(folder), signatures=taking(x=([2], "float32"))(lambda x: x * model.factor))


class Server:
    def __init__(self, folder, *flags):
        self.rest, self.port = free_ports(2)
        self.log = folder / "server.log"
        command = [sys.executable, "-m", "tensorgraph", "serve", f"--rest_api_port={self.rest}", f"--port={self.port}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, *flags], stderr=log)

    def __enter__(self):
        try:
            until(lambda: self.process.poll() is not None or "Listening for gRPC" in self.log.read_text())
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.process.kill()
            raise
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)])
        return self

    def __exit__(self, *error):
        self.channel.close()
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
        assert "Traceback" not in self.log.read_text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.rest, timeout=PATIENCE))

    def raw(self, path, body=None, headers=None, method=None):
        with self.connect() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.headers

    def exchange(self, data):
        """All that comes back on a connection that is sent these bytes, until the server closes it."""
        with socket.create_connection(("127.0.0.1", self.rest), PATIENCE) as connection:
            connection.sendall(data)
            return connection.makefile("rb").read()

    def http(self, route, body=None, headers=None):
        """The status and the JSON of a route under /v1/models."""
        status, text, _ = self.raw(f"/v1/models/{route}", json.dumps(body) if type(body) is dict else body, headers)
        return status, json.loads(text)

    def states(self, model):
        return {int(x["version"]): x["state"] for x in self.http(model)[1].get("model_version_status", [])}

    def metric(self, name):
        lines = self.raw("/monitoring/prometheus/metrics")[1].decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def call(self, method, **fields):
        kind = {"Classify": "Classification", "Regress": "Regression", "HandleReloadConfigRequest": "ReloadConfig"}
        kind = kind.get(method, method)
        service = "ModelService" if kind in ("GetModelStatus", "ReloadConfig") else "PredictionService"
        call = self.channel.unary_unary(f"/tensorflow.serving.{service}/{method}")
        reply = call(messages.serving(f"{kind}Request")(**fields).SerializeToString(), PATIENCE, wait_for_ready=True)
        return messages.serving(f"{kind}Response").FromString(reply)

    def refusal(self, method, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            self.call(method, **fields)
        return caught.value.code().name, caught.value.details()
