"""Times LeNet on one and on two single-thread workers, beside PyTorch's DistributedDataParallel, in one run.

    python benchmarks/distributed.py --peers-python /path/to/python

Both libraries start from the same weights and take the same global batches, with plain gradient descent, so their
weights must agree. Epochs on one worker and on two take turns, so that they meet the same noise. The median counts,
and includes reading the data. All messages stay on loopback.

The script also times all-reduce over shared memory and TCP, and from that estimates larger jobs.
"""

import argparse
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time

import numpy as np

SHAPES = [(5, 5, 1, 16), (16,), (5, 5, 16, 16), (16,), (256, 50), (50,), (50, 10), (10,)]
WEIGHTS, LARGE, RATE = sum(map(math.prod, SHAPES)), 2**20, 0.05
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo"}
TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
NETWORK_LATENCY, NETWORK_BYTES = 50e-6, 1.25e9  # Assumed of 10 Gbit/s Ethernet, on top of what loopback costs.


def problem(args):
    random, count = np.random.default_rng(0), args.steps * args.batch
    weights = [random.normal(0, 0.05, shape).astype("float32") for shape in SHAPES]
    return weights, random.random((count, 28, 28, 1), "float32"), random.integers(10, size=count)


def in_turns(works, meet, rounds):
    """The median time of each function, until both workers are through with it. The first round is left out."""
    times = []
    for work in works * (rounds + 1):
        start = time.perf_counter()
        work()
        meet()
        times.append(time.perf_counter() - start)
    return np.median(np.reshape(times, (-1, len(works)))[1:], 0)


def trainer(tf, strategy, args, size):
    """A function that trains for an epoch, and what its first call has changed."""
    weights, *data = problem(args)
    with strategy.scope():
        p, optimizer = list(map(tf.Variable, weights)), tf.optimizers.SGD(RATE)

    def step(x, labels):
        with tf.GradientTape() as tape:
            for w, b in (p[0:2], p[2:4]):
                x = tf.nn.relu(tf.nn.max_pool2d(tf.nn.conv2d(x, w, 1, "VALID") + b, 2, 2, "VALID"))
            logits = tf.nn.relu(tf.reshape(x, [-1, 256]) @ p[4] + p[5]) @ p[6] + p[7]
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            loss = tf.nn.compute_average_loss(losses, global_batch_size=size)
        optimizer.apply_gradients(zip(tape.gradient(loss, p), p))

    train = tf.function(lambda batch: strategy.run(step, batch))
    dataset = strategy.experimental_distribute_dataset(
        tf.data.Dataset.from_tensor_slices(tuple(data)).take(args.steps * size).batch(size)
    )

    def epoch():
        for batch in dataset:
            train(batch)

    epoch()
    return epoch, (p[6] - weights[6]).numpy().tolist()


def with_tensorgraph(args):
    import tensorgraph as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    chief, meet = tf.distribute.is_chief(), lambda: strategy.reduce("SUM", 0.0, None)
    two, change = trainer(tf, strategy, args, args.batch)
    one, change_alone = trainer(tf, tf.distribute.get_strategy(), args, args.batch)
    apart, _ = trainer(tf, tf.distribute.get_strategy(), args, args.batch // 2)  # Two busy cores, but no messages.
    times = in_turns([lambda: chief and one(), two, apart], meet, args.epochs) / args.steps
    result = {"changes": [change, change_alone], **dict(zip(("one", "two", "apart"), times))}

    @tf.function
    def exchange(x, count):
        for _ in tf.range(count):
            strategy.reduce("SUM", x, None)

    for size, count in [(1, 1000), (WEIGHTS, 200), (LARGE, 10)]:
        work = functools.partial(exchange, tf.zeros([size]), tf.constant(count))
        result[size] = in_turns([work], meet, args.epochs)[0] / count
    return chief and result


def torch_trainer(args, rank, ranks):
    import torch
    from torch import nn

    weights, images, labels = problem(args)
    stages = [[nn.Conv2d(channels, 16, 5), nn.MaxPool2d(2), nn.ReLU()] for channels in (1, 16)]
    model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(256, 50), nn.ReLU(), nn.Linear(50, 10))
    by_channel = weights[4].reshape(4, 4, 16, 50).transpose(2, 0, 1, 3).reshape(256, 50)
    for parameter, w in zip(model.parameters(), [*weights[:4], by_channel, *weights[5:]]):
        parameter.data = torch.tensor(w.transpose(3, 2, 0, 1) if w.ndim == 4 else w.T).contiguous()
    last, model = model[-1].weight, model.to(memory_format=torch.channels_last)  # It is the faster layout.
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer, own = torch.optim.SGD(model.parameters(), RATE), args.batch // ranks
    images, labels = torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels)

    def epoch():
        for start in range(rank * own, len(images), args.batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[start : start + own]), labels[start : start + own]).backward()
            optimizer.step()

    epoch()
    return epoch, (last.detach().numpy().T - weights[6]).tolist()


def with_torch(args):
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{args.meet}", world_size=2, rank=args.rank)
    (one, two), changes = zip(torch_trainer(args, 0, 1), torch_trainer(args, args.rank, 2))
    times = in_turns([lambda: args.rank or one(), two], torch.distributed.barrier, args.epochs) / args.steps
    torch.distributed.destroy_process_group()
    return not args.rank and {"changes": changes, **dict(zip(("one", "two"), times))}


def estimate(costs, workers, latency=0.0, bandwidth=math.inf):
    """The speed-up over one worker, if each keeps its batch: log2(n) rounds, in which the gradients pass twice.

    A round costs all of what two workers lose in a step beyond moving bytes: two messages, and waiting for each other.
    """
    step, moving = costs["apart"], max(costs[str(WEIGHTS)] - costs["1"], 0)
    each_round = max(costs["two"] - step - moving, costs["1"]) + 2 * latency
    passing = 2 * (workers - 1) / workers * (moving + 4 * WEIGHTS / bandwidth)
    return workers * step / (step + math.log2(workers) * each_round + passing)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--batch", type=int, default=256, help="the size of a global batch")
    parser.add_argument("--steps", type=int, default=10, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=30)
    for name, kind in {"library": str, "meet": str, "rank": int}.items():
        parser.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.library:
        result = {"tensorgraph": with_tensorgraph, "torch": with_torch}[args.library](args)
        return result and print(json.dumps(result))

    def run(commands, **settings):
        options = [f"--batch={args.batch}", f"--steps={args.steps}", f"--epochs={args.epochs}"]
        environment = os.environ | ONE_THREAD | settings
        jobs = [subprocess.Popen([*command, *options], env=environment, stdout=subprocess.PIPE) for command in commands]
        outputs = [job.communicate()[0] for job in jobs]
        return json.loads(outputs[0].splitlines()[-1])

    launcher = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))  # It listens on loopback alone.
    ours = [[launcher, "-n", "2", sys.executable, __file__, "--library=tensorgraph"]]
    memory, tcp = run(ours), run(ours, **TCP)
    with tempfile.TemporaryDirectory() as folder:
        command = [args.peers_python, __file__, "--library=torch", f"--meet={folder}/meet"]
        peer = run([[*command, f"--rank={rank}"] for rank in range(2)])
    print(f"{f'images/s, batches of {args.batch}':36}{'1 worker':>10}{'2 workers':>11}{'speed-up':>10}{'vs DDP':>8}")
    expected = peer["changes"][0]
    for name, result in {"tensorgraph, shared memory": memory, "tensorgraph, TCP": tcp, "PyTorch, gloo": peer}.items():
        np.testing.assert_allclose(result["changes"], [expected] * 2, atol=0.01 * np.abs(expected).max())
        a, b = args.batch / result["one"], args.batch / result["two"]
        print(f"{name:36}{a:10,.0f}{b:11,.0f}{b / a:9.2f}x{peer['two'] / result['two']:7.1f}x")

    titles = ["step apart", "together", "sum of 4 B", f"{4 * WEIGHTS // 1024} KiB", "4 MiB"]
    print(f"\n{'us, 2 workers':16}" + "".join(f"{title:>12}" for title in titles))
    for name, costs in {"shared memory": memory, "TCP on loopback": tcp}.items():
        print(f"{name:16}" + "".join(f"{1e6 * costs[str(key)]:12,.0f}" for key in ("apart", "two", 1, WEIGHTS, LARGE)))

    counts = [2, 4, 8, 16, 32, 64]
    print(f"\nAn estimate, not a measurement: the speed-up with {args.batch // 2} images for each worker")
    print(f"{'workers':36}" + "".join(f"{n:7}" for n in counts))
    links = {"shared memory": [memory], "TCP on loopback": [tcp]}
    links["TCP, assuming 10 Gbit/s and 50 us"] = [tcp, NETWORK_LATENCY, NETWORK_BYTES]
    for name, (costs, *network) in links.items():
        print(f"{name:36}" + "".join(f"{estimate(costs, n, *network):7.1f}" for n in counts))


if __name__ == "__main__":
    main()
