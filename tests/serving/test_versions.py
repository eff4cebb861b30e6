"""Versions and configurations that come and go."""

import asyncio
import gc
import json
import shutil
import threading
import weakref

import numpy as np
import pytest
from servers import Server, save_scaler, taking, together, until

import tensorgraph as tf
from tensorgraph import cli
from tensorgraph.formats import messages, records, tensors
from tensorgraph.graph.errors import OpError
from tensorgraph.kernels import loader
from tensorgraph.serving import config
from tensorgraph.serving.models import Models

ONES = {"inputs": [1, 1]}


def test_swaps_under_load(tmp_path):
    base, listing, done, seen = tmp_path / "m", tmp_path / "config", threading.Event(), []
    for number in range(1, 4):
        save_scaler(tmp_path / str(number), number)
    shutil.copytree(tmp_path / "1", base / "1")
    listing.write_text(f'model_config_list {{ config {{ name: "m" base_path: "{base}" }} }}')

    def client():
        with server.connect() as connection:
            while not done.wait(0.005):
                connection.request("POST", "/v1/models/m:predict", json.dumps(ONES))
                seen.append(json.load(connection.getresponse())["outputs"][0])

    def operator():
        try:
            until(lambda: seen)
            shutil.copytree(tmp_path / "2", base / "2", ignore=shutil.ignore_patterns("*.data-*"))
            until(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
            problem = server.http("m/versions/2")[1]["model_version_status"][0]["status"]
            assert problem["error_code"] != "OK" and tmp_path.name not in problem["error_message"]
            assert "Version 2 of 'm' cannot be loaded" in server.log.read_text() and set(seen) == {1}
            shutil.copytree(tmp_path / "2", base / "2", dirs_exist_ok=True)
            until(lambda: seen[-1] == 2)
            assert server.states("m") == {2: "AVAILABLE", 1: "END"}

            listing.write_text("model_config_list { confi")
            until(lambda: "is not a ModelServerConfig" in server.log.read_text())
            policy = 'model_version_policy { all {} } version_labels { key: "old" value: 1 }'
            entries = (
                f'config {{ name: "m" base_path: "{base}" {policy} }} config {{ name: "n" base_path: "{tmp_path}/3" }}'
            )
            listing.write_text(f"model_config_list {{ {entries} }}")
            until(lambda: server.states("n"))
            assert server.http("m/labels/old:predict", ONES)[1] == {"outputs": [1, 1]}
            assert server.http("n:predict", ONES)[1] == {"outputs": [3, 3]}

            def reload(path):
                return {"config": {"model_config_list": {"config": [{"name": "m", "base_path": str(path)}]}}}

            shutil.copytree(tmp_path / "2", tmp_path / "broken" / "2", ignore=shutil.ignore_patterns("variables"))
            for path in (base / "absent", listing, base / "1" / "variables", tmp_path / "broken", "\0"):
                refusal = server.refusal("HandleReloadConfigRequest", **reload(path))
                assert refusal == ("NOT_FOUND", "No version of 'm' can be loaded. See the log.") and server.states("n")
            assert server.call("HandleReloadConfigRequest", **reload(base)).status.error_code == 0
            assert server.http("n")[0] == server.http("m/versions/1:predict", ONES)[0] == 404
        finally:
            done.set()

    with Server(tmp_path, f"--model_config_file={listing}", "--model_config_file_poll_wait_seconds=1") as server:
        together(lambda role: role(), [operator, client])
    assert seen == sorted(seen)


class InProcess:
    """The models of a server, without its ports."""

    def __init__(self, base, *flags):
        self.base, self.run = base, asyncio.Runner().run
        self.models = Models(cli._parser().parse_args(["serve", f"--model_base_path={base}", *flags]))

    def configure(self, **fields):
        wanted = config.from_flags(self.models.flags)
        wanted.model_config_list.config[0].MergeFrom(messages.serving("ModelConfig")(**fields))
        self.run(self.models.configure(wanted, at_start=not self.models.by_name))
        return [number for _, number in self.models.available()]

    def refresh(self):
        self.run(self.models.refresh())
        return [number for _, number in self.models.available()]

    def predict(self, key="", **arrays):
        signature = self.models.find("default", None, None).signature(key)
        arrays = {name: np.asarray(arrays[name], spec.dtype.numpy) for name, spec in signature.inputs.items()}
        return self.run(self.models.scheduler.run(signature, arrays))["output_0"].tolist()


def test_policies_and_labels(tmp_path, caplog):
    for name in ("1", "2", "010", "temp-11"):
        save_scaler(tmp_path / name, 1)
    (tmp_path / "12").mkdir()
    (tmp_path / "12" / "saved_model.pb").write_text("garbage")
    (tmp_path / "13").write_text("a file")
    server = InProcess(tmp_path)
    assert server.configure() == [10]
    assert server.configure(model_version_policy={"latest": {"num_versions": 2}}) == [10, 2]
    assert server.configure(model_version_policy={"specific": {"versions": [1, 5]}}) == [1]
    with pytest.raises(OpError, match="'new' names version 2"):
        server.configure(version_labels={"new": 2})
    with pytest.raises(OpError, match="No version of 'default' can be loaded"):
        server.configure(model_version_policy={"specific": {"versions": [12]}})
    assert "damaged" in caplog.text and server.refresh() == [1]
    server.models.flags.allow_version_labels_for_unavailable_models = True
    assert server.configure(version_labels={"new": 2}) == [10]
    shutil.rmtree(tmp_path / "010")
    assert server.refresh() == [2]
    shutil.rmtree(tmp_path)
    assert server.refresh() == [2]


def test_a_later_configuration_must_load_even_after_an_empty_one(tmp_path):
    server = InProcess(tmp_path)
    server.run(server.models.configure(messages.serving("ModelServerConfig")(model_config_list={})))
    with pytest.raises(OpError, match="No version"):
        server.run(server.models.configure(config.from_flags(server.models.flags)))


def test_a_lone_model_is_reloaded_and_the_old_one_freed(tmp_path, monkeypatch):
    libraries, real = weakref.WeakSet(), loader.load
    monkeypatch.setattr(loader, "load", lambda *args: (libraries.add((found := real(*args))[1]), found)[1])
    server = InProcess(tmp_path)
    assert server.configure() == [] and not server.models.is_ready()
    save_scaler(tmp_path, 2)
    assert server.refresh() == [1] and server.predict(x=[1, 2]) == server.predict(x=[1, 2]) == [2, 4]
    weights = weakref.ref(server.models.find("default", 1, None)._loaded.factor.handle._array)
    old = [weights, *map(weakref.ref, libraries)]
    save_scaler(tmp_path, 3)
    assert server.refresh() == [1] and server.predict(x=[1, 2]) == [3, 6]
    gc.collect()
    assert len(old) > 1 and not any(ref() for ref in old)
    (tmp_path / "saved_model.pb").write_text("garbage")
    assert server.refresh() == [1] and server.predict(x=[1, 2]) == [3, 6]


def test_signatures_that_cannot_be_run(tmp_path):
    signatures = {
        "serving_default": taking(x=([], "float32"))(lambda x: -x),
        "odd": taking(x=([], "float32"))(lambda x: tf.sin(x)),
    }
    for number, op in [(1, b"Sin"), (2, b"Neg")]:
        tf.saved_model.save(tf.Module(), str(tmp_path / str(number)), signatures=signatures)
        file = tmp_path / str(number) / "saved_model.pb"
        file.write_bytes(file.read_bytes().replace(op, b"Zzz"))
    server = InProcess(tmp_path, "--enable_signature_method_name_check")
    assert server.configure() == [1] and server.predict(x=1) == -1
    assert "Zzz" in server.models.status("default", 2, None).model_version_status[0].status.error_message
    with pytest.raises(OpError, match="Zzz") as caught:
        server.predict("odd", x=1)
    assert caught.value.error_code == tf.errors.UnimplementedError.error_code
    with pytest.raises(OpError, match="is for the method 'tensorflow/serving/predict'"):
        server.models.find("default", 1, None).signature("", "tensorflow/serving/regress")


def test_a_missing_asset_spoils_a_version_and_no_path_is_told(tmp_path):
    (tmp_path / "words.txt").write_text("a")
    model, base = tf.Module(), tmp_path / "my models"
    model.words = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    tf.saved_model.save(model, str(base / "1"), signatures=taking()(lambda: tf.io.read_file(model.words.asset_path)))
    server, asset = InProcess(base), base / "1" / "assets" / "words.txt"
    asset.unlink()
    assert server.configure() == []
    assert (
        "'1/assets/words.txt'" in server.models.status("default", 1, None).model_version_status[0].status.error_message
    )
    asset.write_text("b")
    assert server.refresh() == [1] and server.predict() == b"b"
    asset.unlink()
    with pytest.raises(OpError, match=r"words\.txt") as caught:
        server.predict()
    assert "models" not in caught.value.message


def test_no_size_is_compiled_for_a_request(tmp_path, monkeypatch):
    pair = taking(a=([None, None], "float32"), b=([None, None], "float32"))
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures=pair(lambda a, b: tf.reduce_sum(a * b, 1)))
    server = InProcess(tmp_path)
    server.configure()
    monkeypatch.setattr(loader, "load", None)
    for first, second in [((1, 1), (1, 1)), ((1, 9), (1, 9)), ((4, 4), (4, 4)), ((5, 1), (1, 2)), ((0, 3), (0, 3))]:
        a, b = np.full(first, 2), np.full(second, 3)
        assert server.predict(a=a, b=b) == (a * b).sum(1).tolist()


@pytest.mark.parametrize(
    ("flags", "value", "total"),
    [
        ([], 5, 5),
        (["--num_request_iterations_for_warmup=3"], 5, 15),
        (["--enable_model_warmup=false"], 5, 0),
        ([], [5], None),
    ],
)
def test_warmup_requests(tmp_path, flags, value, total):
    model = tf.Module()
    model.total = tf.Variable(0)
    tf.saved_model.save(model, str(tmp_path), signatures=taking(x=([], "int32"))(lambda x: model.total.assign_add(x)))
    request = {"inputs": {"x": tensors.to_proto(np.array(value, "int32"))}}
    (tmp_path / "assets.extra").mkdir()
    entry = messages.serving("PredictionLog")(predict_log={"request": request}).SerializeToString()
    (tmp_path / "assets.extra" / "tf_serving_warmup_requests").write_bytes(records.frame(entry))
    server = InProcess(tmp_path, *flags)
    assert (server.predict(x=0) if server.configure() else None) == total


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        ("", "", "--model_base_path or --model_config_file"),
        ("--model_base_path=DIR/absent", "", "is not a folder"),
        ("--model_base_path=DIR --file_system_poll_wait_seconds=0", "", "no version that can be loaded"),
        ("--model_base_path=DIR --port=0", "", "nothing to listen on"),
        ("--model_base_path=DIR --port=9 --rest_api_port=9", "", "must differ"),
        ("--model_base_path=DIR --batching_parameters_file=FILE", "", "needs --enable_batching"),
        ("--enable_batching --batching_parameters_file=FILE", "max_batch_size { value: 0 }", "max_batch_size must"),
        ("--model_config_file=DIR/absent", "", "No such file"),
        ("--model_config_file=FILE", "", "no model_config_list"),
        ("--model_config_file=FILE", "model_config_list { config { nmae: 'a' } }", "1:30"),
        ("--model_config_file=FILE", "model_config_list { config { name: 'a' } }", "base_path"),
        ("--model_config_file=FILE", "model_config_list {" + "config {name: 'a' base_path: '.'}" * 2 + "}", "twice"),
        ("--ssl_config_file=FILE", "", "--ssl_config_file: this flag of TF Serving is not supported"),
        ("--enable_batching=maybe", "", "true or false"),
        ("--port=70000", "", "0 to 65535"),
    ],
)
def test_what_is_refused_at_the_start(tmp_path, capsys, monkeypatch, flags, text, cause):
    monkeypatch.setattr("tensorgraph.serving.server._tune_process", lambda flags: None)
    (tmp_path / "file").write_text(text)
    words = [word.replace("FILE", "DIR/file").replace("DIR", str(tmp_path)) for word in flags.split()]
    with pytest.raises(SystemExit, match=r"1|2"):
        raise SystemExit(cli.main(["serve", *words]))
    assert cause in capsys.readouterr().err
