"""The teaching notebooks and the case studies, run in a real kernel at a reduced size."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(path.stem for path in FOLDER.glob("[0-9]*.ipynb"))


def run(notebook, folder):
    """Each code cell's source, and its outputs. With no kernel folders, the kernel is this Python."""
    manager = AsyncKernelManager(kernel_name="python3")
    manager.kernel_spec_manager.kernel_dirs = []
    NotebookClient(notebook, km=manager, timeout=300).execute(cwd=folder, cleanup_kc=True)
    return [(cell.source, cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]


def pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_shows_each_picture_once(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DASKCONFORM_QUICK", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # beside another test, a booster's threads spin ten times as long
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs before committing."
    for source, outputs in run(notebook, tmp_path):
        draws = re.search(r"^(dc\.plot|plt\.show|plot_success)\(", source, re.MULTILINE)
        assert pictures(outputs) == bool(draws), source
        assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_a_picture_is_shown_once_with_or_without_pyplot(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    sources = [
        "import daskconform as dc; result = dc.cvc_from_losses([[1, 2], [2, 1], [3, 4], [1, 3]], random_state=0)",
        "dc.plot(result)",
        "figure = dc.plot(result)",
        "figure.show()",
        "dc.plot(result)",
        "dc.plot(result).show()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    assert [pictures(outputs) for _, outputs in run(notebook, tmp_path)] == [0, 1, 0, 1, 1, 1]
