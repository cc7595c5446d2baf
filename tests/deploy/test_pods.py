"""The chart on real pods, under the real operator. Run with `.ci/deploy --pods`."""

import contextlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import requests
import xarray as xr

import daskconform as dc
from daskconform.errors import StoreError
from tests.deploy.control_plane import get, install, install_operator, kubectl, members
from tests.deploy.image import OPERATOR_IMAGE
from tests.deploy.node import ADDRESS, start_node
from tests.deploy.servers import BUCKET, DEPLOY, listening, read_yaml, run, wait_for

EXAMPLE = DEPLOY / "example" / "job.yaml"
TABLE, STORE = f"s3://{BUCKET}/table.parquet", f"s3://{BUCKET}/cvc.zarr"
WORKERS, WORKER_MIB = 2, 1024
# Sizes that fit one node with two cores. All else is as shipped.
SMALL = (
    f"--set=worker.threads=1,worker.memory={WORKER_MIB}Mi,worker.cpuRequest=100m",
    f"--set=job.workers={WORKERS},job.memory=1Gi,job.cpuRequest=100m",
    "--set=scheduler.memory=1Gi,scheduler.cpuRequest=100m",
)


@pytest.fixture(scope="module", autouse=True)
def deployment(servers):
    start_node(servers)
    repository, tag = OPERATOR_IMAGE.split(":")
    install_operator(f"--set=image.name={repository},image.tag={tag}", "--wait")
    keys = servers.start_s3(ADDRESS)
    kubectl("create", "secret", "generic", "s3", *(f"--from-literal={k}={v}" for k, v in keys.items()))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in keys.items():
            patch.setenv(name, value)
        yield
    save_pod_logs(servers.logs)


def save_pod_logs(folder):
    (folder / "events.log").write_text(kubectl("get", "events,pods", "--all-namespaces"))
    run("cp", "--recursive", "/var/log/pods", folder)


def job_status(name):
    (job,) = get("daskjobs", f"--field-selector=metadata.name={name}")
    return job.get("status", {}).get("jobStatus")


def job_outcome(name):
    wait_for(f"the end of {name}", lambda: job_status(name) in ("Successful", "Failed"), seconds=900)
    log = kubectl("logs", f"{name}-runner")
    print(log)
    return job_status(name), log


def example_arguments(store):
    *arguments, shipped_store = read_yaml(EXAMPLE)["job"]["args"]
    assert shipped_store == f"--store={STORE}"
    return [*arguments, f"--store={store}"]


def job_of(arguments):
    return f"--set-json=job.args={json.dumps(arguments)}"


def wait_until_midway(job, store):
    def midway():
        assert job_status(job) not in ("Successful", "Failed"), kubectl("logs", f"{job}-runner")
        with contextlib.suppress(StoreError):  # no run has begun
            status = dc.status(store)
            return status.state == "running" and 0 < status.done < status.total and status

    print(wait_for("the run to be under way", midway, seconds=600))


def delete_pod(pod):
    """As when its node is lost: with no time to hand anything over."""
    kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=0", "--force")


def assert_same_result(store, expected):
    found = dc.open_result(store)
    xr.testing.assert_allclose(found, expected, rtol=1e-9, atol=0)
    assert found.attrs == expected.attrs


@pytest.fixture(scope="module")
def local_result(servers):
    run(sys.executable, DEPLOY / "example" / "make_table.py", TABLE, "--files=80")
    size = fsspec.filesystem("s3").du(TABLE)
    print(f"\nThe table has {size / 2**20:,.0f} MiB, the workers {WORKERS} x {WORKER_MIB:,} MiB")
    assert size > WORKERS * WORKER_MIB * 2**20
    store = servers.folder / "local.zarr"
    run("daskconform", *example_arguments(store))
    return dc.open_result(store)


def test_the_example_job_survives_a_deleted_worker_and_equals_a_local_run(local_result):
    install("cvc", "--values", EXAMPLE, *SMALL)
    wait_until_midway("cvc", STORE)
    victim, _ = members("pods", "cvc", "worker")
    delete_pod(victim)
    assert dc.status(STORE).state == "running"

    status, log = job_outcome("cvc")
    assert status == "Successful"
    assert_same_result(STORE, local_result)
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in log
    wait_for("the job's cluster to go", lambda: not members("pods", "cvc", "worker"))


def test_a_job_that_loses_its_scheduler_fails_and_a_new_one_resumes(local_result):
    store = f"s3://{BUCKET}/resumed.zarr"
    install("first", job_of(example_arguments(store)), *SMALL)
    wait_until_midway("first", store)
    delete_pod(*members("pods", "first", "scheduler"))
    assert job_outcome("first")[0] == "Failed"
    assert not dc.status(store).complete

    run("helm", "uninstall", "first")
    install("second", job_of(example_arguments(store)), *SMALL, "--set=job.workers=1")
    assert job_outcome("second")[0] == "Successful"
    assert_same_result(store, local_result)


def test_a_bad_argument_fails_the_job_and_is_named_as_typed(local_result):
    column = "$(HOME) in $$: 'a'"
    arguments = ["cvc", TABLE, f"--target={column}", "--model=lasso", "--grid=alpha=1,2"]
    install("bad", job_of([*arguments, f"--store=s3://{BUCKET}/bad.zarr"]), *SMALL, "--set=job.workers=1")
    status, log = job_outcome("bad")
    assert status == "Failed"
    assert "$(HOME) in $$" in log


def test_a_standing_cluster_grows_from_no_workers_and_shrinks_back(servers, local_result):
    install("shared", *SMALL, f"--set=autoscaler.maximum={WORKERS}")
    wait_for("the scheduler", lambda: members("deployments", "shared", "scheduler"))
    kubectl("rollout", "status", "deployment/shared-scheduler", "--timeout=120s")
    assert not members("pods", "shared", "worker")

    servers.start("kubectl", "port-forward", "service/shared-scheduler", "8786", "8787")
    wait_for("the forwarded port", lambda: listening("127.0.0.1", 8787))
    assert requests.get("http://localhost:8787/status").ok
    store = f"s3://{BUCKET}/shared.zarr"
    command = ["daskconform", *example_arguments(store), "--scheduler=tcp://localhost:8786"]
    with ThreadPoolExecutor(1) as pool:  # the workers may have retired by the time that the command ends
        done = pool.submit(run, *command, timeout=900)
        wait_for("the first worker", lambda: members("pods", "shared", "worker"))
        done.result()
    assert_same_result(store, local_result)
    wait_for("the workers to retire", lambda: not members("pods", "shared", "worker"))
