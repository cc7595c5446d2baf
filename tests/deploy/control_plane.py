"""A real Kubernetes control plane, and the commands that talk to it."""

import json
import os
import secrets
import subprocess
from importlib.resources import files
from pathlib import Path

from tests.deploy.image import IMAGE
from tests.deploy.servers import DEPLOY, run, wait_for

OPERATOR_CHART = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
SERVICE_RANGE = "10.96.0.0/24"
KUBECONFIG = Path.home() / ".kube" / "config"  # the sandbox has a home of its own


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def get(*arguments):
    """The objects that `kubectl get` lists."""
    return json.loads(kubectl("get", *arguments, "--output=json"))["items"]


def members(kind, cluster, component):
    return get(kind, f"--selector=dask.org/cluster-name={cluster},dask.org/component={component}")


def install(release, *options):
    return run("helm", "install", release, DEPLOY / "chart", f"--set=image={IMAGE}", *options)


def start_control_plane(servers, address):
    """Start it, with a current namespace that admits only pods of the restricted security standard."""
    token = secrets.token_hex(16)
    servers.write("tokens.csv", f"{token},admin,admin,system:masters\n")
    run(
        *(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-noenc",
            "-keyout",
            "api.key",
            "-out",
            "api.crt",
        ),
        *("-subj", "/CN=test", "-days", "1", "-addext", f"subjectAltName=IP:{address},IP:10.96.0.1"),
        cwd=servers.folder,
    )
    _start_etcd(servers)
    servers.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={address}",
        f"--advertise-address={address}",
        # An endpoint may not be a loopback address.
        f"--endpoint-reconciler-type={'none' if address == '127.0.0.1' else 'lease'}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=api.crt",
        "--service-account-signing-key-file=api.key",
        "--kubelet-preferred-address-types=InternalIP",
    )
    authority = f"--certificate-authority={servers.folder / 'api.crt'}"
    kubectl("config", "set-cluster", "test", f"--server=https://{address}:6443", authority, "--embed-certs")
    kubectl("config", "set-credentials", "admin", f"--token={token}")
    kubectl("config", "set-context", "test", "--cluster=test", "--user=admin", "--namespace=analysis")
    kubectl("config", "use-context", "test")
    wait_for("the API server", lambda: _succeeds("get", "--raw=/readyz"))
    servers.start(
        "kube-controller-manager",
        f"--kubeconfig={KUBECONFIG}",
        "--secure-port=0",
        "--leader-elect=false",
        "--service-account-private-key-file=api.key",
        "--root-ca-file=api.crt",
        f"--flex-volume-plugin-dir={servers.folder / 'plugins'}",
    )
    kubectl("create", "namespace", "analysis")
    kubectl("label", "namespace", "analysis", "pod-security.kubernetes.io/enforce=restricted")
    wait_for("the namespace's service account", lambda: get("serviceaccounts"))


def install_operator(*options):
    """Install the operator's own chart, from its wheel, where the docs put it."""
    where = ("--namespace=dask-operator", "--create-namespace")
    run("helm", "install", "dask-kubernetes-operator", OPERATOR_CHART, *where, *options)


def _start_etcd(servers):
    data = servers.folder / "etcd"
    os.mkdir(data)
    run("mount", "-t", "tmpfs", "tmpfs", data)  # etcd times out on a busy disk
    clients, peers = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
    servers.start(
        "etcd",
        f"--data-dir={data}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    )


def _succeeds(*arguments):
    return subprocess.run(["kubectl", *arguments], capture_output=True).returncode == 0
