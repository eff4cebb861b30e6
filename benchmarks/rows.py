"""What the benchmarks of the yardstick's training rows share: each measurement has a process of its own."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

STEPS = "mlp_step,lenet_step,lstm_step,transformer_step"


def build(framework, name):
    """The function that runs a row once."""
    sys.path.insert(0, str(Path(__file__).parent / "yardstick"))
    return importlib.import_module("run").builder(framework)(name)[0]


def apart(function, *args, python=sys.executable, **env):
    """What a function of the running script returns in a fresh process."""
    script = Path(sys.argv[0]).resolve()
    code = f"import json, sys, {script.stem} as s; print(json.dumps(s.{function.__name__}(*json.loads(sys.argv[1]))))"
    env = os.environ | env
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(script.parent), env.get("PYTHONPATH")]))
    done = subprocess.run([python, "-c", code, json.dumps(args)], env=env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def arguments(description, only=STEPS):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    parser.add_argument("--only", default=only, type=lambda names: names.split(","), help=f"some of {only}")
    return parser.parse_args()


def agree(*results):
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-3, atol=1e-5)
