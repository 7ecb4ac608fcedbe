"""~/.netrc, whose `default` entry is only for the servers that the user has configured.

A request, a lock or an index's page can name any server, and must not be able to collect that password.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import lru_cache
from netrc import NetrcParseError, netrc
from pathlib import Path
from urllib.parse import urlsplit

from envgen.sources.addresses import origin_of

_DEFAULT = "default"
Login = tuple[str, str]


@lru_cache(maxsize=4)
def _parse(path: Path, _mtime: int) -> netrc:
    return netrc(path)


def _entries() -> dict[str, Login]:
    """Return the login for each machine. As in pip, a file that cannot be read has none."""
    named = os.environ.get("NETRC")
    names = ["~/.netrc", "~/_netrc"] if named is None else [named]
    for name in names:
        try:
            path = Path(name).expanduser()
            hosts = _parse(path, path.stat().st_mtime_ns).hosts
        except FileNotFoundError:
            continue
        except (NetrcParseError, OSError, RuntimeError, UnicodeError):
            return {}
        logins = {}
        for host, (login, account, password) in hosts.items():
            logins[host] = (login or account or "", password or "")
        return logins
    return {}


def netrc_login(url: str, own_servers: Collection[str]) -> Login | None:
    """Return the login of the URL's own `machine` entry, or the `default` one if the server is in `own_servers`."""
    entries = _entries()
    host = urlsplit(url).hostname
    if host and host != _DEFAULT and host in entries:
        return entries[host]
    return entries.get(_DEFAULT) if origin_of(url) in own_servers else None


def has_default_entry() -> bool:
    return _DEFAULT in _entries()
