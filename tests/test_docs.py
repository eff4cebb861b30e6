"""The manual: its generated pages are current, its links lead somewhere, and its code runs."""

import os
import re
import runpy
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# Unlike plain mpiexec, this launcher listens on loopback alone.
SHELL = """set -e; trap 'jobs -pr | xargs -r kill' EXIT; mpiexec() { UCX_NET_DEVICES=lo mpiexec.gforker "$@"; }\n"""


def script(page):
    """A page as one program. A block with a name is a file, one of `text` is no code, and .ci/run has the README's."""
    for language, name, code in BLOCK.findall(page):
        if name:
            yield f"__import__('pathlib').Path({name!r}).write_text({code!r})"
        elif language == "python":
            yield code
        elif language == "sh" and code not in (ROOT / ".ci" / "run").read_text():
            yield f"__import__('subprocess').run(['bash', '-c', {SHELL + code!r}], check=True)"
        else:
            assert language in ("sh", "text"), f"Nothing runs this block:\n{code}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path):
    text = page.read_text()
    assert "\n\n    " not in BLOCK.sub("", text), "An indented block would not be run."
    for port in ("8500", "8501"):
        text = text.replace(port, free_port())
    (tmp_path / "page.py").write_text("\n".join(script(text)))
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    for promised in re.findall(r"# Prints (.*)", text):
        assert promised in " ".join(done.stdout.decode().split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]


def test_the_api_reference_is_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    pages = runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]()
    assert {path.name: path.read_text() for path in ROOT.glob("docs/api/*")} == pages, "run python docs/reference.py"
