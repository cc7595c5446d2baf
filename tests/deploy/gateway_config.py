"""Dask Gateway's settings, built from the shipped values as its chart builds them."""

from traitlets.config import Config

from tests.deploy.servers import DEPLOY, read_yaml

VALUES = read_yaml(DEPLOY / "jupyterhub" / "gateway.yaml")["gateway"]


def shipped_settings():
    config, backend = Config(), VALUES["backend"]
    config.ClusterConfig.environment = backend["environment"]
    for resource in ("cores", "memory"):
        config.ClusterConfig[f"scheduler_{resource}"] = backend["scheduler"][resource]["request"]
        config.KubeClusterConfig[f"scheduler_{resource}_limit"] = backend["scheduler"][resource]["limit"]
    for role in ("scheduler", "worker"):
        config.KubeClusterConfig[f"{role}_extra_pod_config"] = backend[role]["extraPodConfig"]
        config.KubeClusterConfig[f"{role}_extra_container_config"] = backend[role]["extraContainerConfig"]
    for _, code in sorted(VALUES["extraConfig"].items()):
        exec(code, {"c": config})
    return config
