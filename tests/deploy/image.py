"""Assemble test images without a container engine: `python -m tests.deploy.image`, outside the sandbox.

The daskconform image has the Dockerfile's pinned packages, environment, user and entry point, on this
machine's Python and system libraries in place of the base image.
"""

import hashlib
import io
import json
import os
import re
import shlex
import sys
import sysconfig
import tarfile
from pathlib import Path

from tests.deploy.servers import DEPLOY, REPOSITORY, run

IMAGE = "localhost/daskconform:test"
OPERATOR_IMAGE = "localhost/operator:test"
PAUSE_IMAGE = "localhost/pause:test"
PYTHON = Path(sys.executable).resolve()
# As in the operator's published image, whose Dask is older than the cluster's.
OPERATOR_PACKAGES = ["dask-kubernetes==2026.3.0", "dask==2026.3.0"]


def archive_path():
    return Path(os.environ["SCRATCH"], "images.tar")


def dockerfile_settings():
    text = (DEPLOY / "Dockerfile").read_text()
    instructions = dict(re.findall(r"^(ENV|USER|ENTRYPOINT|CMD) (.*)$", text, re.MULTILINE))
    return {
        "Env": ["PATH=/opt/daskconform/bin:/usr/bin", *shlex.split(instructions["ENV"])],
        "User": instructions["USER"],
        "Entrypoint": json.loads(instructions["ENTRYPOINT"]),
        "Cmd": json.loads(instructions["CMD"]),
    }


def make_environment(folder, *packages):
    uv = Path(sys.executable).with_name("uv")
    run(uv, "venv", "--relocatable", "--allow-existing", "--python", PYTHON, folder)
    run(uv, "pip", "install", "--python", folder, "--exact", "--compile-bytecode", *packages)
    return folder


def system_libraries(binaries):
    listing = run("sh", "-c", 'ldd "$@" 2>/dev/null || true', "ldd", *binaries)
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def add_text(archive, name, text):
    entry = tarfile.TarInfo(name)
    entry.size = len(text.encode())
    archive.addfile(entry, io.BytesIO(text.encode()))


def write_layer(path, tools):
    environments = [
        make_environment(
            tools / "images" / "daskconform",
            *("--requirement", DEPLOY / "requirements.txt", "--reinstall-package=daskconform", REPOSITORY),
        ),
        make_environment(tools / "images" / "operator", *OPERATOR_PACKAGES),
    ]
    stdlib = Path(sysconfig.get_path("stdlib"))
    programs = [tools / "debian/usr/bin/tini"]
    programs += [Path("/usr/bin", name) for name in ("sh", "sleep", "dirname", "realpath")]
    extensions = [file for root in [stdlib / "lib-dynload", *environments] for file in root.rglob("*.so")]
    libraries = system_libraries([PYTHON, *programs, *extensions])
    with tarfile.open(path, "w") as layer:
        for environment in environments:
            layer.add(environment, f"opt/{environment.name}")
        for entry in stdlib.iterdir():
            if entry.name not in ("site-packages", "test"):
                layer.add(entry)
        for program in programs:
            layer.add(program.resolve(), f"usr/bin/{program.name}")
        layer.add(Path("/bin/sh").resolve(), "bin/sh")
        for file in [PYTHON, Path("/etc/ssl/certs/ca-certificates.crt"), *libraries]:
            if not file.is_relative_to(tools):
                layer.add(file.resolve(), os.path.normpath(file))
        add_text(layer, "etc/passwd", "jovyan:x:1000:1000::/home/jovyan:/bin/sh\n")


def build():
    layer = archive_path().with_name("layer.tar")
    write_layer(layer, Path(os.environ["TOOLS"]))
    with open(layer, "rb") as content:
        rootfs = {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"],
        }
    images = {
        IMAGE: dockerfile_settings(),
        OPERATOR_IMAGE: {
            "Env": ["PATH=/opt/operator/bin:/usr/bin"],
            "Entrypoint": ["kopf", "run", "-m", "dask_kubernetes.operator.controller"],
        },
        PAUSE_IMAGE: {"Cmd": ["/usr/bin/sleep", "infinity"]},
    }
    with tarfile.open(archive_path(), "w") as archive:  # the format of `docker save`
        archive.add(layer, layer.name)
        manifest = []
        for number, (tag, settings) in enumerate(images.items()):
            config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
            add_text(archive, f"{number}.json", json.dumps(config))
            manifest.append({"Config": f"{number}.json", "RepoTags": [tag], "Layers": [layer.name]})
        add_text(archive, "manifest.json", json.dumps(manifest))
    layer.unlink()


if __name__ == "__main__":
    build()
