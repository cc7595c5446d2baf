"""Keeping the credentials that a URL may carry out of messages, labels and stores."""

import re

_PASSWORD = r"(?<=://)[^\s/@:]*:\S*@"
_USER = r"(?<=://)[^\s/@]*@"


def holds_password(url: str) -> bool:
    return re.search(r"://[^/@:]*:\S*@", url) is not None


def redact(text: str, *, globs: bool = False) -> str:
    """Text without the user, password and query of any URL. With ``globs``, only a web address has a query."""
    scheme = "https?" if globs else ""
    text = re.sub(f"{_PASSWORD}|{_USER}", "", text)
    return re.sub(rf"({scheme}://[^\s?]*)\?[^\s'\"]*", r"\1", text)
