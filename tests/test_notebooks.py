"""The notebooks run in a real Jupyter kernel."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient", reason="It needs the ci extra.")
nbformat = pytest.importorskip("nbformat")
FOLDER = Path(__file__).parent.parent / "examples" / "notebooks"
PICTURES = {
    "1_eager_experiments": "image/png",
    "2_making_a_function_fast": "text/html",
    "3_train_export_serve": "image/png",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_without_a_warning(path, tmp_path):
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any(PICTURES[path.stem] in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr" and "Warning" in output.text]
