"""The routes. A page is served as HTML under its name, and as JSON under `api/`."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from pacecar.core import strict_json
from pacecar.core.errors import ConfigError, PacecarError
from pacecar.store import output_files
from pacecar.web import actions, api, prometheus, rendering
from pacecar.web.batch_source import FolderSource, HistorySource
from pacecar.web.context import Dashboard
from pacecar.web.guard import Access, Guard
from pacecar.web.pages import batch, compare, job, overview, suite, task
from pacecar.web.pages.task import chosen_attempt, chosen_log
from pacecar.web.query import Missing, Query

PAGES: dict[str, Callable[[Dashboard, Query], dict[str, Any]]] = {
    "overview": overview.overview,
    "grid": suite.grid,
    "cell": suite.cell,
    "job": job.job,
    "batches": batch.batches,
    "batch": batch.batch,
    "task": task.task,
    "again": task.again,
    "compare": compare.compare,
    "triage": suite.triage_page,
    "queues": overview.queues,
}
_MAX_BODY = 1 << 20


def make(dashboard: Dashboard, access: Access) -> ASGIApp:
    """Build the ASGI application, behind its guard."""
    return Guard(partial(_application, dashboard), access)


def _application(dashboard: Dashboard, access: Access) -> ASGIApp:
    routes = [Route("/", partial(_page, dashboard, access, "overview"))]
    for name in PAGES:
        routes.append(Route(f"/{name}", partial(_page, dashboard, access, name)))
        routes.append(Route(f"/api/{name}", partial(_json, dashboard, name)))
    for name in actions.ACTIONS:
        routes.append(Route(f"/do/{name}", partial(_act, dashboard, access, name), methods=["POST"]))
    routes += [Route(f"/download/{name}", partial(_raw, dashboard, make)) for name, make in DOWNLOADS.items()]
    routes.append(Route("/metrics", partial(_raw, dashboard, prometheus.metrics)))
    routes += [Route(f"/static/{path.name}", partial(_static, path)) for path in _static_files()]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)],  # for a slow tunnel
        exception_handlers={404: partial(_not_found, dashboard, access)},
    )
    app.router.redirect_slashes = False  # its redirects are absolute, and would leave a proxy's prefix
    return app


def _static_files() -> list[Path]:
    plotly = importlib.util.find_spec("plotly")  # found, not imported: that takes a second
    bundled = [Path(plotly.origin).with_name("package_data") / "plotly.min.js"] if plotly and plotly.origin else []
    return [*rendering.STATIC.iterdir(), *bundled]


def _static(path: Path, request: Request) -> Response:
    return FileResponse(path, headers={"cache-control": "private, max-age=604800"})  # links to it hold a version


def _status(error: PacecarError) -> int:
    return 404 if isinstance(error, Missing) else 400 if isinstance(error, ConfigError) else 503


def _query(request: Request) -> Query:
    return Query(request.query_params.multi_items())


def _html(dashboard: Dashboard, access: Access, name: str, query: Query, data: dict[str, Any]) -> Response:
    text = rendering.page(name, query, data | {"access": access, "problem": dashboard.history_problem})
    return Response(text.encode(errors="replace"), data["status"] if name == "error" else 200, media_type="text/html")


def _page(dashboard: Dashboard, access: Access, name: str, request: Request) -> Response:
    query = _query(request)
    try:
        return _html(dashboard, access, name, query, PAGES[name](dashboard, query))
    except PacecarError as error:
        return _html(dashboard, access, "error", query, {"message": str(error), "status": _status(error)})


def _not_found(dashboard: Dashboard, access: Access, request: Request, error: Exception) -> Response:
    if request.scope["path"].count("/") > 1:  # where a page's relative links would lead nowhere
        return PlainTextResponse("There is no such page.", 404)
    return _html(dashboard, access, "error", Query(), {"message": "There is no such page.", "status": 404})


def _as_json(value: Any, status: int = 200) -> Response:
    return Response(strict_json.dumps(value), status, media_type="application/json")


def _json(dashboard: Dashboard, name: str, request: Request) -> Response:
    try:
        data = api.page_json(name, PAGES[name](dashboard, _query(request)))
        return _as_json(data | {"history_problem": dashboard.history_problem})
    except PacecarError as error:
        return _as_json({"error": str(error)}, _status(error))


def _raw(dashboard: Dashboard, make: Callable[[Dashboard, Query], Response], request: Request) -> Response:
    try:
        return make(dashboard, _query(request))
    except PacecarError as error:
        return PlainTextResponse(str(error).encode(errors="replace"), _status(error))


async def _act(dashboard: Dashboard, access: Access, name: str, request: Request) -> Response:
    action, runs_commands = actions.ACTIONS[name]
    if access.read_only:
        return _as_json({"error": "This dashboard is read-only."}, 403)
    if runs_commands and not access.commands:
        return _as_json({"error": "On this address, running commands is off. --allow-commands turns it on."}, 403)
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY:
            return _as_json({"error": "The request is too large."}, 413)
    try:
        fields = Query((key, str(value)) for key, value in json.loads(body).items() if value is not None)
    except (ValueError, AttributeError, RecursionError):
        return _as_json({"error": "The request must be a JSON object."}, 400)
    try:
        return _as_json(api.plain(await run_in_threadpool(action, dashboard, fields)))
    except PacecarError as error:
        return _as_json({"error": str(error)}, _status(error))


def _download_log(dashboard: Dashboard, query: Query) -> Response:
    with dashboard.batch(query.need("batch")) as source:
        if isinstance(source, HistorySource) and query.text("failure"):
            place = query.number("failure", 1)
            log, name = source.failure_log(place - 1), f"{source.summary().id}-failure-{place}"
        else:
            task = source.task(query.number("index", 0, 0))
            if not (attempt := chosen_attempt(task, query)):
                raise Missing(f"Task {task.name} has not run, so it has no log.")
            log, name = chosen_log(source, task, attempt, query), f"{task.batch}-{task.index}-{attempt}"
        if isinstance(source, HistorySource) and not log.size:
            raise Missing("History has no such log.")
        return _attachment(log.plain(), f"{name}.log")


def _download_file(dashboard: Dashboard, query: Query) -> Response:
    with dashboard.batch(query.need("batch")) as source:
        if not isinstance(source, FolderSource):
            raise Missing("Output files are only in the batch's folder, which is not on this machine.")
        task = source.task(query.number("index", 0, 0))
        view, attempt = source.task_view(task.index), chosen_attempt(task, query) or 1
    try:
        opened = output_files.open_of_attempt(view, attempt, path := query.text("path"))
    except ConfigError as error:
        raise Missing(str(error)) from None
    return _attachment(_chunks(opened), path.rpartition("/")[2])


def _chunks(opened: BinaryIO) -> Iterator[bytes]:
    with opened:
        while chunk := opened.read(1 << 20):
            yield chunk


def _attachment(chunks: Iterator[bytes], name: str) -> Response:
    """Return a download that no browser renders."""
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}",
        "content-security-policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")


DOWNLOADS = {"log": _download_log, "file": _download_file}
