"""What a browser does with the hub: log in, start a server, and run cells in its kernels."""

import json
import re
import uuid

import requests
import websocket

from tests.deploy.hub import URL
from tests.deploy.servers import wait_for


def log_in(name, password):
    """Fill in the login form. Return the session, or None if the hub refuses."""
    session = requests.Session()
    session.get(f"{URL}/hub/login").raise_for_status()
    form = {"username": name, "password": password, "_xsrf": session.cookies["_xsrf"]}
    answer = session.post(f"{URL}/hub/login", data=form, params={"next": "/hub/home"})
    if answer.status_code == 403:
        return None
    answer.raise_for_status()
    return session


class Server:
    """A user's notebook server."""

    def __init__(self, session, name):
        self.session, self.path = session, f"/user/{name}/"
        session.get(f"{URL}/hub/spawn").raise_for_status()
        wait_for("JupyterLab", lambda: session.get(f"{URL}/hub/spawn-pending/{name}").url.endswith("/lab"))

    def headers(self):
        return {"X-XSRFToken": self.session.cookies.get("_xsrf", path=self.path)}

    def call(self, method, route):
        answer = self.session.request(method, f"{URL}{self.path}api/{route}", headers=self.headers())
        answer.raise_for_status()
        return answer


class Kernel:
    def __init__(self, server):
        self.server, self.route = server, f"kernels/{server.call('POST', 'kernels').json()['id']}"
        request = requests.Request("GET", f"{URL}{server.path}api/{self.route}/channels")
        self.socket = websocket.create_connection(
            request.url.replace("http", "ws", 1),
            cookie=server.session.prepare_request(request).headers["Cookie"],
            header=server.headers(),
            timeout=240,
        )

    def run(self, code):
        """Run a cell, and return what it showed, by media type. Printed text is "stdout" and "stderr"."""
        identity = uuid.uuid4().hex
        header = {"msg_id": identity, "msg_type": "execute_request", "session": self.route, "version": "5.3"}
        content = {"code": code, "silent": False, "stop_on_error": False}
        request = {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}}
        self.socket.send(json.dumps(request | {"content": content}))
        shown = {}
        while True:
            message = json.loads(self.socket.recv())
            if message["parent_header"].get("msg_id") != identity:
                continue
            match message["msg_type"], message["content"]:
                case "stream", {"name": name, "text": text}:
                    shown[name] = shown.get(name, "") + text
                case "execute_result" | "display_data", {"data": data}:
                    shown |= data
                case "error", {"traceback": lines}:
                    raise RuntimeError(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(lines)))  # without its colours
                case "status", {"execution_state": "idle"}:
                    return shown

    def close(self):
        self.socket.close()
        self.server.call("DELETE", self.route)
