"""One real Kubernetes node, with Services and DNS, that leaves the machine as it found it."""

import json
import os
from pathlib import Path

from tests.deploy.control_plane import KUBECONFIG, SERVICE_RANGE, get, kubectl, start_control_plane
from tests.deploy.image import PAUSE_IMAGE, archive_path
from tests.deploy.servers import run, wait_for

# These addresses exist only in the sandbox's network namespace.
ADDRESS = "10.200.0.1"
POD_RANGE = "10.244.0.0/24"

# kubelet insists on these values, and they hold for the whole machine, so it is shown stand-in files.
MACHINE_WIDE_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def start_node(servers):
    debian = Path(os.environ["TOOLS"], "debian")
    libraries = {"LD_LIBRARY_PATH": str(debian / "usr/lib/x86_64-linux-gnu")}
    _shield_the_machine(servers)
    _make_network()
    _start_containerd(servers, debian, libraries)
    start_control_plane(servers, ADDRESS)
    run("ctr", "--namespace=k8s.io", "images", "import", archive_path())
    archive_path().unlink()
    _start_kubelet(servers)
    credentials = f"--kubeconfig={KUBECONFIG}"
    servers.start("kube-scheduler", credentials, "--secure-port=0", "--leader-elect=false")
    servers.start(
        "kube-proxy",
        credentials,
        "--hostname-override=node",
        "--proxy-mode=nftables",
        f"--cluster-cidr={POD_RANGE}",
        "--healthz-bind-address=127.0.0.1:10256",
        "--oom-score-adj=0",
        # Zeros leave the machine's connection tracking alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        env=libraries,
    )
    zone = f". {{\n bind {ADDRESS}\n kubernetes cluster.local {{\n  kubeconfig {KUBECONFIG} test\n }}\n}}\n"
    servers.start("coredns", "-conf", servers.write("Corefile", zone))
    wait_for("the node", lambda: get("nodes"))
    kubectl("wait", "node/node", "--for=condition=Ready", "--timeout=120s")


def _shield_the_machine(servers):
    """Catch, in the sandbox's mount namespace, all that the node writes outside its own folder."""
    run("mount", "--make-rshared", "/")  # kubelet needs it; the namespace is already cut off from the host's
    for folder in ("/run", "/var/lib", "/var/log"):
        run("mount", "-t", "tmpfs", "tmpfs", folder)
    for folder in ("/etc", "/opt", "/usr/libexec"):
        upper, work = (servers.folder / part / Path(folder).name for part in ("upper", "work"))
        upper.mkdir(parents=True)
        work.mkdir(parents=True)
        layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "overlay", folder)
    for name, value in MACHINE_WIDE_SYSCTLS.items():
        run("mount", "--bind", servers.write(f"sysctl/{name}", f"{value}\n"), f"/proc/sys/{name}")


def _make_network():
    run("ip", "link", "add", "node0", "up", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "node0")
    run("ip", "route", "add", SERVICE_RANGE, "dev", "node0")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # each network namespace has its own
    resolver = Path("/etc/resolv.conf")
    resolver.unlink(missing_ok=True)  # it may be a link out of the overlay
    resolver.write_text(f"nameserver {ADDRESS}\nsearch svc.cluster.local\noptions ndots:2\n")


def _start_containerd(servers, debian, libraries):
    addresses = {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    networks = servers.write("cni/pods.conflist", json.dumps(network)).parent
    settings = f"""
        version = 2
        root = "{servers.folder / "containerd"}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{debian / "usr/lib/cni"}", conf_dir = "{networks}" }}
    """
    servers.start("containerd", "--config", servers.write("containerd.toml", settings), env=libraries)


def _start_kubelet(servers):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": ADDRESS,
        "readOnlyPort": 0,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": 20_000,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    servers.start(
        "kubelet",
        f"--config={servers.write('kubelet.json', json.dumps(settings))}",
        f"--kubeconfig={KUBECONFIG}",
        f"--node-ip={ADDRESS}",
        "--hostname-override=node",
    )
