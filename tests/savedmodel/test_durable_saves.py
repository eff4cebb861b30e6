"""Saves that die, run out of room or meet each other, and folders that are odd, read-only or moved."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from dying_saves import Export, Manager, Prefix, listed

import tensorgraph as tf

SCRIPT = Path(__file__).with_name("dying_saves.py")
every_kind = pytest.mark.parametrize("kind", [Prefix(), Manager(), Export()], ids=lambda kind: type(kind).__name__)


@every_kind
@pytest.mark.parametrize(
    "trial", ["killed_at_random", "killed_at_every_step", "file_size_limit", "two_writers_and_a_reader"]
)
def test_one_whole_save_is_always_there(tmp_path, trial, kind):
    command = [sys.executable, "-B", SCRIPT, trial, type(kind).__name__, tmp_path / "saved", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@every_kind
def test_a_full_disk(tmp_path, kind):
    """On a file system of 2 MB that only the child process sees."""
    (folder := tmp_path / "disk").mkdir()
    mounted = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=2m none "$0" && "$@"',
        folder,
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    command = [*mounted, sys.executable, SCRIPT, "full_disk", type(kind).__name__, folder, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@every_kind
def test_all_is_on_the_disk_before_a_name_leads_to_it(tmp_path, monkeypatch, kind):
    """A power cut keeps only what was synced: a file's bytes by its own fsync, and its name by its folder's."""
    synced, fsync, replace = {}, os.fsync, os.replace

    def content(target):
        return sorted(os.listdir(target)) if os.path.isdir(target) else os.stat(target).st_size

    def is_safe(path):
        return synced.get(os.stat(path).st_ino) == content(path)

    def recorded_fsync(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = content(descriptor)

    def checked_replace(source, target):
        assert is_safe(source)
        if str(source).endswith(".draft"):  # The commit.
            for path in listed(folder):
                assert is_safe(path) and (path == source or path.name in synced[path.parent.stat().st_ino])
        replace(source, target)

    folder = tmp_path / "new" / "saved"
    folder.parent.mkdir()
    monkeypatch.setattr(os, "fsync", recorded_fsync)
    monkeypatch.setattr(Path, "replace", checked_replace)
    for generation in (1, 2):
        kind.save(folder, generation)
        for path in [folder, *folder.rglob("*")]:
            assert path.name in synced[path.parent.stat().st_ino] and (path.is_dir() or is_safe(path))


@contextlib.contextmanager
def without_privileges():
    """Permissions do not bind root, so root acts as nobody."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@every_kind
def test_a_read_only_folder_loads_and_refuses_a_save(kind):
    with tempfile.TemporaryDirectory() as parent:  # That of pytest is closed to other users.
        kind.save(folder := Path(parent, "saved"), 1)
        kind.load(folder)  # Imports all that is needed.
        for path in [folder.parent, *folder.parent.rglob("*")]:
            path.chmod(0o555 if path.is_dir() else 0o444)
        with without_privileges():
            with pytest.raises(tf.errors.PermissionDeniedError, match="saved") as caught:
                kind.save(folder, 2)
            assert isinstance(caught.value, PermissionError) and kind.load(folder) == 1


@every_kind
@pytest.mark.parametrize("name", ["with spaces", "größe/数据", "[a]*?", 'quote"\\ #%s\n', "x.new", "-1"])
def test_odd_and_moved_folders(tmp_path, kind, name):
    for generation in (1, 2):
        kind.save(tmp_path / "before" / name, generation)
    (tmp_path / "before").rename(tmp_path / "after")
    folder = tmp_path / "after" / name
    assert kind.load(folder) == 2
    count = len(listed(folder))
    kind.save(folder, 4)
    assert kind.load(folder) == 4 and len(listed(folder)) == count and not (tmp_path / "before").exists()


@pytest.mark.parametrize(
    "spell", [str, Path, os.fsencode, tf.constant, "{}/".format, "./{}//".format, os.path.abspath], ids=range(7)
)
def test_spellings_of_a_folder(tmp_path, monkeypatch, spell):
    monkeypatch.chdir(tmp_path)
    model = tf.Module()
    model.v = tf.Variable(5)
    for _ in range(2):
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(model), spell("ré n"), 1, checkpoint_name="é [1]")
        manager.restore_or_initialize()
        manager.save()
        tf.saved_model.save(model, spell("ex port"))
    assert sorted(os.listdir("ré n")) == ["checkpoint", "é [1]-2.data-00000-of-00001", "é [1]-2.index"]
    assert tf.train.load_variable(spell("ré n"), "v/.ATTRIBUTES/VARIABLE_VALUE") == 5
    assert int(tf.saved_model.load(spell("ex port")).v) == 5


def test_an_address_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tf.errors.UnimplementedError, match="local"):
        tf.train.Checkpoint().save("scheme://bucket/c")
    assert not os.listdir()


def test_an_export_leaves_other_files_alone(tmp_path):
    folder = tmp_path / "export"
    ours = ["assets/logo.new", "assets.extra/warmup", "notes.txt", "variables/notes.new"]
    for name in [*ours, "fingerprint.pb", "variables/variables.data-00001-of-00002"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("kept")
    Export().save(folder, 1)
    assert [str(path.relative_to(folder)) for path in listed(folder) if path.read_bytes() == b"kept"] == ours
