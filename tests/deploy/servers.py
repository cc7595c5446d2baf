"""Starting servers, waiting for them and running commands, inside the sandbox."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil
import yaml

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
BUCKET = "my-bucket"  # the name in the shipped examples


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def run(*command, **options):
    """Return the command's output, or fail with its error."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(what, probe, seconds=120):
    """Return the first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(0.3)
    return found


def listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def require_sandbox():
    started_by_sandbox = "--inside" in psutil.Process(1).cmdline()
    if not started_by_sandbox or run("ip", "route", "show", "default"):
        raise RuntimeError("These servers run only inside tests/deploy/sandbox. Use .ci/deploy.")


class Servers(contextlib.ExitStack):
    """Background processes that share a working folder, and end with their children."""

    def __init__(self, folder):
        require_sandbox()
        super().__init__()
        self.folder = folder
        self.logs = Path(os.environ["SCRATCH"], "logs")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, program, *arguments, env=None):
        with open(self.logs / f"{program}.log", "a") as log:
            process = psutil.Popen(
                [program, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.callback(_kill_with_children, process)

    def start_s3(self, host):
        """Start MinIO with one bucket, and return the environment of its clients."""
        user, password = "test-key", "test-secret"
        (self.folder / "s3" / BUCKET).mkdir(parents=True)
        settings = {"ROOT_USER": user, "ROOT_PASSWORD": password}
        settings |= dict.fromkeys(["UPDATE", "BROWSER", "CALLHOME_ENABLE"], "off")
        self.start(
            *("minio", "server", "s3", f"--address={host}:9000", "--certs-dir=certs"),
            env={f"MINIO_{name}": value for name, value in settings.items()},
        )
        wait_for("MinIO", lambda: listening(host, 9000))
        return {
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{host}:9000",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def _kill_with_children(process):
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
