"""Jobs of several processes. They listen on loopback alone, which plain `mpiexec` would not."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import training_cases

import tensorgraph as tf

LAUNCHER = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))
SHARED_MEMORY = {"UCX_NET_DEVICES": "lo"}
TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
pytestmark = pytest.mark.skipif(LAUNCHER is None, reason="It needs the mpich package.")
long = pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="Set TENSORGRAPH_FULL_SWEEP=1.")


def launch(count, *arguments, settings=SHARED_MEMORY, script="worker_programs.py"):
    """What the job printed, and its exit status."""
    command = [LAUNCHER, "-n", str(count), sys.executable, Path(__file__).with_name(script), *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | SHARED_MEMORY | settings
    with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes) as job:
        try:
            return job.communicate(timeout=400)[0], job.returncode
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise


@pytest.mark.parametrize(
    ("count", "transport", "cases"),
    [
        pytest.param(2, SHARED_MEMORY, training_cases.QUICK, id="2-shared-memory"),
        pytest.param(2, TCP, [training_cases.fit_on_arrays, training_cases.trainer], id="2-tcp", marks=long),
        pytest.param(4, SHARED_MEMORY, [training_cases.fit], id="4-shared-memory", marks=long),
        pytest.param(4, TCP, [training_cases.custom_loop], id="4-tcp", marks=long),
    ],
)
def test_workers_end_as_one_process_does(tmp_path, count, transport, cases):
    output, _ = launch(count, "agree", tmp_path, *[case.__name__ for case in cases], settings=transport)
    assert len(list(tmp_path.glob("*.json"))) == count and not output.strip(), output
    chiefs, *others = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(count)]
    assert others == [chiefs] * (count - 1)
    (alone := tmp_path / "alone").mkdir()
    for case in cases:
        expected = training_cases.numbers(case, tf.distribute.get_strategy(), alone)
        np.testing.assert_allclose(chiefs[case.__name__], expected, 1e-4, 1e-5, err_msg=case.__name__)
        files = [[path.suffix for path in (root / case.__name__).rglob("*")] for root in (tmp_path, alone)]
        assert len(files[0]) == len(files[1])


@pytest.mark.parametrize(
    ("how", "messages"),
    [
        ("raise", ["ZeroDivisionError: division by zero", "worker 1 of 2 has failed"]),
        pytest.param("exit", ["so the job ends"], marks=long),
        pytest.param("die", [], marks=long),  # The launcher ends the job. This one says nothing, and exits with 0.
    ],
)
def test_a_failure_ends_the_job_and_a_restart_resumes(tmp_path, how, messages):
    output, status = launch(2, "fail", tmp_path, how)
    assert not list(tmp_path.glob("*.json")) and all(message in output for message in messages), output
    assert status or how == "die"
    runs = [training_cases.new_trainer(tf.distribute.get_strategy(), tmp_path / name, 3) for name in ("trainer", "new")]
    iterations = []
    runs[0][0].extend(lambda trainer: iterations.append(trainer.updater.iteration))
    for trainer, _ in runs:
        trainer.run()
    assert iterations == [5, 6, 7, 8, 9]
    np.testing.assert_allclose(*[target.predictor.w for _, target in runs], 1e-4)


@long
def test_workers_that_have_gpus():
    output, _ = launch(2, settings={"NUMBA_ENABLE_CUDASIM": "1"}, script="simulated_gpu.py")
    assert output.count("done") == 2, output


def test_without_a_launcher_there_is_one_worker():
    program = """if True:
        import json, os, tensorgraph as tf
        strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy()
        print(strategy.num_replicas_in_sync, strategy.cluster_resolver.task_id, strategy.reduce("SUM", 2, None).numpy())
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": ["localhost:1", "localhost:2"]}})
        tf.distribute.MultiWorkerMirroredStrategy()
    """
    options = {"env": os.environ | SHARED_MEMORY, "capture_output": True, "text": True, "timeout": 200}
    result = subprocess.run([sys.executable, "-c", program], **options)
    assert result.stdout == "1 0 2\n" and "start them with `mpiexec -n 2" in result.stderr
