"""`tensorgraph serve` on loopback with a small MLP: `python benchmarks/serving.py --peers-python PYTHON`.

The peer is the same HTTP stack (uvicorn, httptools, uvloop and orjson, which that Python needs too) around the least
code that calls TensorFlow's signature, with no checks and no metrics. Each connection sends one row as soon as it has
its last answer, and every answer is compared with NumPy's.
"""

import argparse
import contextlib
import itertools
import json
import os
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorgraph as tf

WIDTHS = [32, 64, 64, 10]
ROW = np.random.default_rng(0).normal(size=(1, WIDTHS[0])).round(4)
BODY = json.dumps({"instances": ROW.tolist()}).encode()
REQUEST = b"POST /v1/models/mlp:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CONNECTION = Path(tf.__file__).parent / "serving" / "connection.py"  # What we add to uvicorn, the peer gets too.
PEER = """
import runpy, sys, numpy, orjson, tensorflow as tf, uvicorn
model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]

async def application(scope, receive, send):
    x = numpy.array(orjson.loads((await receive())["body"])["instances"], "float32")
    body = orjson.dumps({"predictions": signature(x=tf.constant(x))["y"].numpy()}, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})

uvicorn.run(application, port=int(sys.argv[2]), loop="uvloop", http=runpy.run_path(sys.argv[3])["Connection"],
            ws="none", lifespan="off", timeout_keep_alive=620, log_config=None, access_log=False,
            proxy_headers=False, server_header=False, date_header=False)
"""


def export(folder, seed):
    """Saves an MLP, and returns NumPy's answer."""
    random, model, expected = np.random.default_rng(seed), tf.Module(), ROW
    weights = [random.normal(size=shape).astype("float32") / 4 for shape in itertools.pairwise(WIDTHS)]
    biases = [random.normal(size=width).astype("float32") for width in WIDTHS[1:]]
    model.layers = [[tf.Variable(w), tf.Variable(b)] for w, b in zip(weights, biases)]

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTHS[0]], name="x")])
    def predict(x):
        for w, b in model.layers[:-1]:
            x = tf.nn.relu(x @ w + b)
        return {"y": tf.nn.softmax(x @ model.layers[-1][0] + model.layers[-1][1])}

    tf.saved_model.save(model, str(folder), signatures=predict)
    for w, b in zip(weights[:-1], biases):
        expected = np.maximum(expected @ w + b, 0)
    expected = np.exp(expected @ weights[-1] + biases[-1])
    return expected / expected.sum()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def load(port, count, connections):
    """The seconds in all, those of each request, and how often each answer came."""
    sockets = {(x := socket.create_connection(("127.0.0.1", port))).fileno(): x for _ in range(connections)}
    poller, sent, partial, answers, latencies, clock = select.poll(), {}, {}, {}, [], time.perf_counter
    start, count = clock(), count - connections
    for number, connection in sockets.items():
        poller.register(number, select.POLLIN)
        sent[number] = clock()
        connection.send(REQUEST)
    while sent:
        for number, _ in poller.poll(60_000) or sys.exit("The server does not answer."):
            answer = partial.pop(number, b"") + (sockets[number].recv(4096) or sys.exit("The server has hung up."))
            if not answer.endswith(b"}"):
                partial[number] = answer
                continue
            latencies.append((now := clock()) - sent.pop(number))
            answers[answer] = answers.get(answer, 0) + 1
            if count > 0:
                sent[number], count = now, count - 1
                sockets[number].send(REQUEST)
    for connection in sockets.values():
        connection.close()
    return clock() - start, latencies, answers


def version_of(answer, expected):
    """Which model has given an answer. None for an error or a wrong one."""
    got = json.loads(answer.partition(b"\r\n\r\n")[2]).get("predictions", np.nan)
    return next((k for k, y in expected.items() if np.allclose(got, y, rtol=1e-3, atol=1e-6)), None)


@contextlib.contextmanager
def started(command, port):
    """The process, and the seconds from its start to its first answer."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError):
                    load(port, 1, 1)
                    break
                time.sleep(0.01)
            else:
                sys.exit(f"{command[0]} has failed to start.")
            yield process, time.perf_counter() - start
        finally:
            process.terminate()


def speed(name, port, first, count, expected):
    load(port, 300, 4)
    for connections in (1, 8):
        rounds = [load(port, count, connections) for _ in range(3)]
        assert all(version_of(answer, expected) == 1 for *_, answers in rounds for answer in answers)
        rate = count / statistics.median(seconds for seconds, *_ in rounds)
        median, tail = np.percentile([x for _, latencies, _ in rounds for x in latencies], [50, 99]) * 1e3
        print(f"{name:12} {connections:11} {rate:10,.0f} {median:9.3f} {tail:9.3f} {first:14.2f}")


def swaps(process, port, base, staged, count, expected):
    """Each version is moved in while requests run, and takes its share of them before the next comes."""
    megabytes, seen, latencies = [], {}, []
    for number in range(2, 12):
        (staged / str(number)).rename(base / str(number))
        before, deadline = len(latencies), time.monotonic() + 60
        while (number not in seen or len(latencies) - before < count / 10) and time.monotonic() < deadline:
            _, more, answers = load(port, 1000, 8)
            latencies += more
            for answer, times in answers.items():
                seen[version] = seen.get(version := version_of(answer, expected), 0) + times
        megabytes.append(
            int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        )
    print(
        f"\n{len(latencies):,} requests across {len(seen.keys() - {None, 1})} swaps: {seen.get(None, 0)} errors,",
        end=" ",
    )
    print(f"p99 {np.percentile(latencies, 99) * 1e3:.2f} ms, slowest {max(latencies) * 1e3:.0f} ms")
    print("resident MB after each swap:", *[f"{size:.1f}" for size in megabytes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", help="a Python with TensorFlow, uvicorn, httptools, uvloop and orjson")
    parser.add_argument("--requests", type=int, default=100_000, help="the least number to send across the swaps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base, staged, port = Path(folder, "mlp"), Path(folder, "staged"), free_port()
        expected = {k: export((staged if k > 1 else base) / str(k), k) for k in range(1, 12)}
        os.environ["TENSORGRAPH_CACHE_DIR"] = f"{folder}/cache"
        ours = [sys.executable, "-m", "tensorgraph", "serve", "--model_name=mlp", f"--model_base_path={base}"]
        ours += [f"--rest_api_port={port}", f"--port={free_port()}"]
        print("             connections requests/s  p50 (ms)  p99 (ms) first answer (s)")
        if args.peers_python:
            with started([args.peers_python, "-c", PEER, base / "1", port, CONNECTION], port) as (_, first):
                speed("TensorFlow", port, first, args.requests // 30, expected)
        with started(ours, port) as (_, cold):
            pass
        with started(ours, port) as (process, first):
            speed("tensorgraph", port, first, args.requests // 10, expected)
            swaps(process, port, base, staged, args.requests, expected)
        print(f"first answer with a cold cache: {cold:.2f} s")


if __name__ == "__main__":
    main()
