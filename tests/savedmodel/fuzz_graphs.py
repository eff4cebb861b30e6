"""`python fuzz_graphs.py SCRATCH FIRST COUNT` loads and traces damaged models, under a memory and a time cap.

Each seed changes a few fields or bytes of one model. Anything but success or an error of ours is printed.
"""

import collections
import random
import resource
import shutil
import signal
import sys
import traceback
from pathlib import Path

import tensorgraph as tf
from tensorgraph.formats import messages
from tensorgraph.savedmodel.importing import RULES
from tensorgraph.savedmodel.load import load

HERE = Path(__file__).parent
NAMES = (
    "control_flow_tensorarray keras_mlp lookup_asset nested_structures tf1_cond_while tf1_ref_variables training_step"
)
NUMBERS = [0, 1, -1, 2, 3, -2, 7, 20, 21, 255, 60_000, 2**31 - 1, -(2**31), 2**40, 2**62]
OPS = [*sorted(RULES), *["Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "_SwitchN"] * 20]


class TooSlow(BaseException):
    pass


def places(message):
    """Each message inside this one, with each of its fields."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            items = [value[key] for key in sorted(value)] if is_map else value if hasattr(value, "add") else [value]
            for item in items:
                yield from places(item) if hasattr(item, "ListFields") else ()


def mutate(model, rng):
    found = list(places(model))
    words = [getattr(message, "name", "") for message, _ in found]
    kinds = collections.defaultdict(list)
    for place in found:
        kinds[place[1].full_name].append(place)
    for _ in range(rng.randint(1, 3)):
        message, field = rng.choice(rng.choice([found, *rng.sample(list(kinds.values()), 1)]))

        def changed(old, name=field.name):
            if isinstance(old, str):
                return (
                    rng.choice(OPS)
                    if name == "op"
                    else rng.choice(["", "^"] + [""] * 4)
                    + rng.choice(words)
                    + rng.choice(["", "", ":1", ":output:0", ":x"])
                )
            return (
                rng.randbytes(rng.choice([0, 3, len(old)]))
                if isinstance(old, bytes)
                else type(old)(rng.choice(NUMBERS))
            )

        value = getattr(message, field.name)
        try:
            if isinstance(value, int | float | str | bytes):
                setattr(message, field.name, changed(value))
            elif hasattr(value, "keys") and value:
                del value[rng.choice(sorted(value))]
            elif hasattr(value, "pop") and value and rng.random() < 0.8:
                k = rng.randrange(len(value))
                if field.message_type or rng.random() < 0.2:
                    del value[k]
                else:
                    value[k] = changed(value[k])
            else:
                message.ClearField(field.name)
        except ValueError:  # The number does not fit the field.
            pass


def damaged(data, rng):
    if rng.random() < 0.1:
        data = bytearray(data)
        data[rng.randrange(len(data))] = rng.randrange(256)
        return data
    mutate(model := messages.SavedModel.FromString(data), rng)
    return model.SerializeToString()


def trace_all(folder):
    loaded = load(folder)
    members = loaded if isinstance(loaded, dict) else getattr(loaded, "__dict__", {})
    for member in members.values():
        if hasattr(member, "concrete_functions"):
            member.concrete_functions()
        elif hasattr(member, "values"):
            list(member.values())


def too_slow(*args):
    raise TooSlow


def main(scratch, first, count):
    models = [shutil.copytree(HERE / "exchange" / name / "model", scratch / name) for name in NAMES.split()]
    originals, outcomes = [(folder / "saved_model.pb").read_bytes() for folder in models], collections.Counter()
    for folder in models:
        trace_all(folder)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
    signal.signal(signal.SIGPROF, too_slow)
    for seed in range(first, first + count):
        folder = models[seed % len(models)]
        (folder / "saved_model.pb").write_bytes(damaged(originals[seed % len(models)], random.Random(seed)))
        signal.setitimer(signal.ITIMER_PROF, 20)
        try:
            trace_all(folder)
            outcomes["loaded"] += 1
        except tf.errors.OpError:
            outcomes["refused"] += 1
        except (Exception, TooSlow):
            outcomes["unclean"] += 1
            print(f"Seed {seed}:", traceback.format_exc(-3))
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(dict(outcomes))
    return outcomes["unclean"] or not (outcomes["loaded"] and outcomes["refused"])


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
