"""A real JupyterHub and Dask Gateway, set up from the shipped values. Processes stand in for pods."""

import secrets
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tests.deploy.gateway_config import VALUES as GATEWAY_VALUES
from tests.deploy.image import dockerfile_settings
from tests.deploy.servers import DEPLOY, REPOSITORY, listening, read_yaml, run, wait_for

URL = "http://127.0.0.1:8000"
USER = "tester"
VALUES = read_yaml(DEPLOY / "jupyterhub" / "hub.yaml")
GATEWAY_URL = VALUES["singleuser"]["extraEnv"]["DASK_GATEWAY__ADDRESS"]


def start_hub(servers, secret):
    """Start both, with `secret` as the entries of the Secret that pods get. Return the user's password."""
    password, gateway_token = secrets.token_hex(16), secrets.token_hex(16)
    # The name of Gateway's Service leads to loopback, so that the shipped addresses work as they are.
    hosts = f"127.0.0.1 localhost {urlsplit(GATEWAY_URL).hostname}\n"
    run("mount", "--bind", servers.write("hosts", hosts), Path("/etc/hosts"))
    _start_gateway(servers, secret, gateway_token)
    _start_jupyterhub(servers, secret, gateway_token, password)
    wait_for("the hub", lambda: listening("127.0.0.1", 8000) and requests.get(f"{URL}/hub/health").ok)
    wait_for("Gateway", lambda: listening("127.0.0.1", 80) and requests.get(f"{GATEWAY_URL}/api/health").ok)
    return password


def _start_jupyterhub(servers, secret, gateway_token, password):
    hub, singleuser = VALUES["hub"], VALUES["singleuser"]
    shipped = {name: settings for name, settings in hub["config"].items() if name != "KubeSpawner"}
    local = {
        "JupyterHub": {
            "bind_url": URL,
            "hub_bind_url": "http://127.0.0.1:8081",
            "spawner_class": "simple",
            "services": [{"name": k, "api_token": gateway_token, **v} for k, v in hub["services"].items()],
            "load_roles": [{"name": name, **role} for name, role in hub["loadRoles"].items()],
        },
        "Authenticator": {"allowed_users": [USER]},
        "SharedPasswordAuthenticator": {"user_password": password},
        "Spawner": {
            "cmd": singleuser["cmd"],
            "default_url": singleuser["defaultUrl"],
            "environment": singleuser["extraEnv"] | secret,
            "args": ["--allow-root"],
            "http_timeout": 120,
        },
        "SimpleLocalProcessSpawner": {"home_dir_template": f"{servers.folder}/{{username}}"},
    }
    sections = {name: shipped.get(name, {}) | local.get(name, {}) for name in shipped | local}
    code = "".join(f"c.{name}.update({settings!r})\n" for name, settings in sections.items())
    servers.start("jupyterhub", "--config", servers.write("hub_config.py", code))


def _start_gateway(servers, secret, token):
    # Pods have these from the image. Without them a worker maps memory afresh for each large array.
    allocator = dict(entry.split("=") for entry in dockerfile_settings()["Env"] if entry.startswith("MALLOC_"))
    code = f"""
from tests.deploy.gateway_config import shipped_settings

c.merge(shipped_settings())
c.ClusterConfig.environment |= {secret | {"HOME": str(servers.folder), "TMPDIR": str(servers.folder)}!r}
c.ClusterConfig.environment |= {allocator!r}
c.DaskGateway.address = "127.0.0.1:8010"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.DaskGateway.authenticator_class = "dask_gateway_server.auth.JupyterHubAuthenticator"
c.LocalBackend.clusters_directory = {str(servers.logs / "clusters")!r}
c.LocalBackend.inherited_environment = ["PATH", "LANG"]
c.Proxy.address = "127.0.0.1:80"
c.Proxy.prefix = {GATEWAY_VALUES["prefix"]!r}
"""
    assert GATEWAY_VALUES["auth"] == {"type": "jupyterhub"}
    servers.start(
        *("dask-gateway-server", "--config", servers.write("gateway_config.py", code)),
        env={
            "JUPYTERHUB_API_TOKEN": token,
            "JUPYTERHUB_API_URL": "http://127.0.0.1:8081/hub/api",
            "PYTHONPATH": str(REPOSITORY),
        },
    )
