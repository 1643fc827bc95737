"""Decides who may ask for what. Every request passes here first.

The token in the printed URL is traded for a cookie, which lets a browser read, and a key, which lets it act. They are
apart because a cookie goes to every port of a host, other users' servers among them. The key goes only into this
origin's storage, and comes back in a header, which no other site can make a browser send.
"""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pacecar.web import sign_in, tokens

_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds its rules to an empty style element
HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; style-src-attr 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")


@dataclass(frozen=True)
class Access:
    """The settings that decide who may use the dashboard, and for what."""

    token: str
    host: str  # that the server listens on
    port: int
    hosts: tuple[str, ...] = ()  # other names that it goes by, such as a proxy's
    prefix: str = ""  # that a proxy leaves on the path
    readers: tuple[str, ...] = ()  # other tokens, which allow only reading
    read_only: bool = False
    allow_commands: bool = False

    @property
    def local(self) -> bool:
        return _is_loopback(self.host)

    @property
    def commands(self) -> bool:
        return not self.read_only and (self.local or self.allow_commands)

    @cached_property
    def cookie(self) -> str:
        """The cookie's name, which differs from that of another dashboard at the end of another tunnel."""
        return "pacecar-" + hmac.new(b"", f"{socket.gethostname()}:{self.port}".encode(), "sha256").hexdigest()[:8]

    def derived(self, purpose: str) -> str:
        """Return a secret that holds only at this port, since an open tab sends it to whoever listens there next."""
        return hmac.new(self.token.encode(), f"{purpose}:{self.port}".encode(), "sha256").hexdigest()

    def allows_host(self, name: str) -> bool:
        """Return whether a request may have this host name.

        Any port will do, since a tunnel's differs. An address is safe, since it cannot be rebound as a stranger's name
        can.
        """
        if _is_loopback(name) or name in (self.host.lower(), *self.hosts):
            return True
        return not self.local and (name == socket.gethostname().lower() or _address(name) is not None)


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name == "localhost"


def name_in(authority: str) -> str:
    """Return the host name of a `host:port`, or an empty string if it is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else ""


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """ASGI middleware that checks every request, and adds the security headers to every response."""

    def __init__(self, make_app: Callable[[Access], ASGIApp], access: Access) -> None:
        self._access = access
        levels = [access, *(replace(access, token=token, read_only=True) for token in access.readers)]
        self._apps = {level: make_app(level) for level in levels}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            for name, value in HEADERS.items() if message["type"] == "http.response.start" else ():
                MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        path, prefix = scope["path"], self._access.prefix
        scope = {**scope, "path": path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path}
        await (await self._answerer(Request(scope, receive)))(scope, receive, send_with_headers)

    async def _answerer(self, request: Request) -> ASGIApp:
        """Return a refusal, a redirect, or the application for the access that the request has."""
        access, headers, path = self._access, request.headers, request.scope["path"]
        if not access.allows_host(name_in(headers.get("host", ""))):
            return PlainTextResponse("This dashboard does not go by that name. Start it with --allow-host NAME.", 400)
        reading = request.method in ("GET", "HEAD")
        if not self._own_origin(request, reading):
            return PlainTextResponse("The request came from another site.", 403)
        if path == access.prefix:  # relative links need the last slash
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(f"./{quote(path.rpartition('/')[2])}/" + f"?{query}" * bool(query), 303)
        if path == sign_in.PATH:
            token, target = ("", "") if reading else await sign_in.read_form(request)
            level = self._level(token)
            return _admit(request, level, target) if level else sign_in.ask(request, target, refused=not reading)
        if reading and path in sign_in.STATIC:
            return self._apps[access]
        if reading and (level := self._level(request.query_params.get("token", ""))):
            return _admit(request, level, sign_in.wanted(request)) if _is_page(path[1:]) else self._apps[level]
        return self._by_header_or_cookie(request, reading)

    def _by_header_or_cookie(self, request: Request, reading: bool) -> ASGIApp:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if not (level := self._level(token) if scheme == "Bearer" else None):
            cookie, key = request.cookies.get(self._access.cookie, ""), request.headers.get("x-pacecar-key", "")
            if not (level := next((one for one in self._apps if _same(cookie, one.derived("cookie"))), None)):
                return sign_in.ask(request, sign_in.wanted(request), refused="token" in request.query_params)
            if not (reading or level.read_only or _same(key, level.derived("key"))):
                return PlainTextResponse("To make changes, open the link that `pacecar serve` printed once more.", 403)
        # A read-only dashboard may have been given the same PACECAR_TOKEN since this one started.
        if not (reading or level.read_only) and tokens.is_read_only(level.token):
            return PlainTextResponse("This token has been shared as read-only. Start this dashboard again.", 403)
        return self._apps[level]

    def _level(self, token: str) -> Access | None:
        return next((level for level in self._apps if _same(token, level.token)), None)

    def _own_origin(self, request: Request, reading: bool) -> bool:
        fetch_site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if fetch_site and not reading:  # set by the browser, so it holds where a proxy has rewritten Host
            return fetch_site == "same-origin"
        authority = (origin or "").partition("://")[2]
        return origin is None or authority == request.headers["host"] or name_in(authority) in self._access.hosts


def _is_page(target: str) -> bool:
    path = re.split("[?#]", target)[0]
    return "/" not in path and path != "metrics"


def _admit(request: Request, access: Access, target: str) -> Response:
    """Trade the token for a cookie and a key, and go on to `target`. `page.js` takes the key out of the address.

    The cookie is given no path, so the browser uses the proxy's prefix, whatever that is.
    """
    if _is_page(target) and not access.read_only:
        address, _, fragment = target.partition("#")
        target = f"{address}#key={access.derived('key')}" + f"&{fragment}" * bool(fragment)
    response = RedirectResponse(f"./{target}", 303)
    secure = request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(access.cookie, access.derived("cookie"), path=None, secure=secure, httponly=True)
    return response
