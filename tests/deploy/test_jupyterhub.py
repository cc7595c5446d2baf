"""The Gateway notebook, run as a user of a real hub would run it."""

import re

import dask.dataframe as dd
import nbformat
import psutil
import pytest
import requests
import xarray as xr
from sklearn.linear_model import LinearRegression

import daskconform as dc
from daskconform.errors import StoreError
from tests.deploy.hub import GATEWAY_URL, USER, start_hub
from tests.deploy.hub_client import Kernel, Server, log_in
from tests.deploy.servers import BUCKET, REPOSITORY, wait_for

NOTEBOOK = nbformat.read(REPOSITORY / "notebooks" / "gateway.ipynb", as_version=4)
CELLS = {cell.id: cell.source for cell in NOTEBOOK.cells if cell.cell_type == "code"}
FOLDER = f"s3://{BUCKET}/gateway-example"
STORE = f"{FOLDER}/cvc.zarr"
SMALL, FULL = "n_rows, n_columns, max_workers = 300_000, 9, 1", "max_workers = 1"


@pytest.fixture(scope="module")
def password(servers):
    keys = servers.start_s3("127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in keys.items():
            patch.setenv(name, value)
        yield start_hub(servers, keys)


@pytest.fixture(scope="module")
def server(password):
    return Server(log_in(USER, password), USER)


def test_only_listed_users_with_the_password_get_in(password):
    assert log_in(USER, "not the password") is None
    assert log_in("unlisted", password) is None
    assert requests.get(f"{GATEWAY_URL}/api/v1/clusters/").status_code == 401


def run_cells(kernel, cells, size):
    """Run them with the parameters in ``size``, and return what each showed. None may warn."""
    shown = {}
    for name in cells:
        shown[name] = kernel.run(CELLS[name] + (f"\n{size}" if name == "parameters" else ""))
        assert "Warning" not in shown[name].get("stderr", "")
    return shown


def test_gateway_refuses_a_worker_beyond_the_limits(server):
    kernel = Kernel(server)
    with pytest.raises(RuntimeError, match="worker_memory must be <= 32"):
        kernel.run("from dask_gateway import Gateway; Gateway().new_cluster(worker_memory=64)")
    kernel.close()


def test_a_submitted_run_outlives_its_kernel(server, pytestconfig):
    names, size = list(CELLS), FULL if pytestconfig.getoption("full_size") else SMALL
    models, seconds = (4096, 7200) if size == FULL else (512, 240)
    restart = names.index("submit") + 1
    with pytest.raises(StoreError, match="no daskconform run"):
        dc.status(STORE)  # also loads the S3 client, so that the look after the kill is immediate
    first = Kernel(server)
    process = psutil.Process(int(first.run("import os; os.getpid()")["text/plain"]))
    assert "text/html" in run_cells(first, names[:restart], size)["plan"]
    process.kill()
    assert dc.status(STORE).state in ("submitted", "running")
    first.close()

    wait_for("the run to end", lambda: dc.status(STORE).state not in ("submitted", "running"), seconds=seconds)
    second = Kernel(server)
    shown = run_cells(second, ["parameters", *names[restart:]], size)
    assert ": complete" in shown["status"]["text/plain"]
    assert f"of {models} models could be the best" in shown["result"]["stdout"]
    assert "image/png" in shown["plot"]
    assert second.run("gateway.list_clusters()")["text/plain"] == "[]"
    assert re.findall(r"x\d+", shown["result"]["stdout"]) == ["x0", "x1", "x2", "x3"]

    if size == SMALL:
        frame = dd.read_parquet(f"{FOLDER}/table.parquet").compute()
        candidates = dc.subsets(LinearRegression(), list(frame.columns.drop("y")))
        local = dc.cvc(candidates, frame, "y", random_state=0)
        xr.testing.assert_allclose(dc.open_result(STORE), local, rtol=1e-9, atol=0)
