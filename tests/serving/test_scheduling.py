"""Batches, time limits, the queue and the drain."""

import asyncio
import json
import socket

import numpy as np
import pytest
from servers import PATIENCE, Server, taking, together, until

import tensorgraph as tf
from tensorgraph import cli
from tensorgraph.formats import tensors
from tensorgraph.graph.errors import OpError
from tensorgraph.serving.scheduler import Scheduler
from tensorgraph.serving.signature import Signature


def halve(x):
    """Never ends for infinity."""
    return tf.while_loop(lambda x: tf.reduce_max(x) > 1, lambda x: [x / 2], [x])[0]


def signature_of(tmp_path, function, shape=(None,), dtype="int32"):
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures=taking(x=(shape, dtype))(function))
    signature = Signature(tf.saved_model.load(str(tmp_path)).signatures["serving_default"], "", tmp_path)
    signature.warm()
    return signature


def batched(tmp_path, signature, requests, parameters="", seconds=100):
    """What each of some requests that arrive together gets."""
    (tmp_path / "batching").write_text(parameters)
    flags = ["--enable_batching", f"--batching_parameters_file={tmp_path}/batching"]
    scheduler = Scheduler(cli._parser().parse_args(["serve", *flags, f"--rest_api_timeout_in_ms={seconds}000"]))

    async def one(x):
        try:
            call = scheduler.run(signature, {"x": np.array(x, signature.inputs["x"].dtype.numpy)})
            return (await asyncio.wait_for(call, 1 if np.isinf(x).any() else 100))["output_0"].tolist()
        except (OpError, TimeoutError) as error:
            return getattr(error, "error_code", "late")

    async def all_of_them():
        return await asyncio.gather(*map(one, requests))

    return asyncio.run(all_of_them())


def test_batches(tmp_path):
    # Each value comes back beside the size of the batch that it was in. Above 9 it is a bad index.
    sized = signature_of(tmp_path, lambda x: tf.gather(tf.range(10), x) + 100 * tf.shape(x)[0], [None, None])
    for requests, parameters, expected in [
        ([[[1]], [[2], [3]], [[4, 5]], [[6]]], "", [[[401]], [[402], [403]], [[104, 105]], [[406]]]),
        ([[[1]], [[2]], [[3]], [[4]] * 3], "max_batch_size { value: 2 }", [[[201]], [[202]], [[103]], [[304]] * 3]),
        ([[[1]], [[2]]], "max_batch_size { value: 2 } batch_timeout_micros { value: 999000000 }", [[[201]], [[202]]]),
        ([[[1]], [[10]], [[3]]], "batch_timeout_micros { value: 1000 }", [[[101]], 3, [[103]]]),
        ([[[1]]] * 3, "max_batch_size { value: 2 } max_enqueued_batches { value: 1 }", [[[201]], [[201]], 8]),
    ]:
        assert batched(tmp_path, sized, requests, parameters) == expected


def test_results_without_a_batch_axis_are_not_shared(tmp_path):
    assert batched(tmp_path, signature_of(tmp_path, lambda x: tf.reduce_sum(x)), [[1, 2], [4]]) == [3, 4]


def test_a_batch_mate_that_never_ends(tmp_path):
    signature = signature_of(tmp_path, halve, dtype="float32")
    assert batched(tmp_path, signature, [[3], [np.inf], [0.5]], seconds=1) == [[0.75], "late", [0.5]]


@pytest.mark.parametrize(
    ("function", "is_steady"),
    [
        (lambda x: tf.reshape(tf.nn.softmax(x), [tf.shape(x)[0], -1]), True),
        (halve, False),
        (lambda x: tf.reduce_sum(tf.range(tf.cast(x[0], "int32"))), False),
        (lambda x: tf.fill(tf.cast([x[0], x[1]], "int32"), 1.0), False),
    ],
)
def test_only_calls_whose_time_is_known_may_hold_up_the_event_loop(tmp_path, monkeypatch, function, is_steady):
    monkeypatch.setattr(Signature, "warm", lambda self: None)
    assert signature_of(tmp_path, function, dtype="float32").is_steady == is_steady


def test_a_string_may_take_any_time(tmp_path):
    assert not signature_of(tmp_path, lambda x: tf.strings.length(x), dtype="string").is_steady


def begun(connection, body):
    """Sends all of a request but its last byte, and gives a function that finishes it."""
    connection.request("POST", "/v1/models/default:predict", body[:-1], {"Content-Length": str(len(body))})
    return lambda: connection.send(body[-1:]) or json.load(connection.getresponse())


def test_time_limit(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), signatures=taking(x=([], "float32"))(halve))
    flags = ["--rest_api_timeout_in_ms=300", "--rest_api_num_threads=1"]
    endless = {"model_spec": {"name": "default"}, "inputs": {"x": tensors.to_proto(np.array(np.inf, "float32"))}}
    with Server(tmp_path, f"--model_base_path={tmp_path}/m", *flags) as server, server.connect() as slow:
        begun(slow, b'{"inputs": 6}')
        assert server.http("default:predict", {"inputs": np.inf})[0] == slow.getresponse().status == 504
        assert server.exchange(b"POST /v1/mod").startswith(b"HTTP/1.1 408 ")
        for size, status in [(9, b"504"), (10**12, b"413")]:  # A body that stalls does not keep its connection.
            head = b"POST /v1/models/default:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size
            assert server.exchange(head + b"{").split()[1] == status
        assert server.refusal("Predict", **endless)[0] == "DEADLINE_EXCEEDED"
        until(lambda: server.http("default:predict", {"inputs": 3}) == (200, {"outputs": 0.75}))  # The thread is free.


def test_queue_and_drain(tmp_path):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.rest)) != 0

    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), signatures=taking(x=([None], "float32"))(lambda x: -x))
    (tmp_path / "batching").write_text("max_batch_size { value: 2 } batch_timeout_micros { value: 999000000 }")
    flags = ["--max_pending_requests=2", "--enable_batching=true", f"--batching_parameters_file={tmp_path}/batching"]
    flags += [f"--monitoring_config_file={tmp_path}/monitoring", "--enable_serialization_as_tensor_content"]
    (tmp_path / "monitoring").write_text('prometheus_config { enable: true path: "/monitoring/prometheus/metrics" }')
    request = {"model_spec": {"name": "default"}, "inputs": {"x": tensors.to_proto(np.ones(1, "float32"))}}

    def over_grpc():
        return np.frombuffer(server.call("Predict", **request).outputs["output_0"].tensor_content, "float32").tolist()

    def over_rest():
        """The other request waits for this one to fill its batch."""
        finish = begun(connection, b'{"inputs": [6]}')
        until(lambda: server.metric("tensorgraph_pending_requests") == 2)
        assert server.http("default:predict", {"inputs": [1]})[0] == 429
        assert server.refusal("Predict", **request)[0] == "RESOURCE_EXHAUSTED"
        server.process.terminate()
        until(is_closed)
        return finish()

    with Server(tmp_path, f"--model_base_path={tmp_path}/m", *flags) as server, server.connect() as connection:
        assert together(lambda call: call(), [over_grpc, over_rest]) == [[-1], {"outputs": [-6]}]
        server.process.wait(PATIENCE)
