"""The page that asks a browser for the token, and then goes on to the address that was wanted."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from pacecar.web import rendering
from pacecar.web.query import Query

PATH = "/sign-in"
STATIC = {f"/static/{name}" for name in ("base.css", "pages.css", "icon.svg", "theme.js", "sign_in.js")}
_MAX_BODY = 1 << 16
_CHALLENGE = {"www-authenticate": "Bearer"}


def wanted(request: Request) -> str:
    """Return the request's address without its token, relative to the dashboard's root."""
    rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return quote(request.scope["path"][1:]) + f"?{rest}" * bool(rest)


def ask(request: Request, target: str, refused: bool) -> Response:
    """Return the page for a browser, and one line for a script. `refused` says that a wrong token was given."""
    if "text/html" not in request.headers.get("accept", ""):
        message = "This dashboard needs its token. Open the whole link that `pacecar serve` printed."
        return PlainTextResponse(message, 401, _CHALLENGE)
    data = {"root": "../" * (request.scope["path"].count("/") - 1), "next": target, "refused": refused}
    return Response(rendering.page("sign_in", Query(), data).encode(errors="replace"), 401, _CHALLENGE, "text/html")


async def read_form(request: Request) -> tuple[str, str]:
    """Return the token, which may have been pasted with its whole link, and an address that is surely one of ours."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY:
            return "", ""
    form = Query(parse_qsl(body.decode(errors="replace")))
    token = re.sub(r"[&#].*", "", form.text("token").rpartition("token=")[2]).strip()
    target = quote(form.text("next"), safe="/?#&=%+:,[]", errors="replace")
    return token, target if re.fullmatch(r"(\w+(/\w+)?)?([?#].*)?", target) else ""
