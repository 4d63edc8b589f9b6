"""The dashboard's addresses, and the guard in front of them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from importlib.resources import files
from secrets import token_hex

import anyio
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamflow.web.access import Access, ticket_for
from streamflow.web.board import Board, Camera

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file.read_bytes() for file in (files("streamflow.web") / "static").iterdir()}
_HEADERS = {
    "cache-control": "no-store",
    # The page evaluates nothing, but the tools that test or drive a browser do.
    "content-security-policy": "default-src 'self' 'unsafe-eval'; img-src 'self' blob:",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
_PUBLIC = "/style.css", "/icon.svg"  # What the page that asks for the token needs.
_BOUNDARY = token_hex(16)
_THUMBNAIL = 320
_PATIENCE = 1.0
"""For how many seconds a request waits for a picture."""


def dashboard(board: Board, access: Access) -> ASGIApp:
    routes = {
        "/state": _state,
        "/pictures": _pictures,
        "/snapshot.jpg": _snapshot,
        "/stream.mjpg": _stream,
        "/": _static,
        "/{name}": _static,
    }
    app = Starlette(routes=[Route(path, endpoint) for path, endpoint in routes.items()])
    app.state.board = board
    return _Guard(app, access)


class _Guard:
    """Checks the Host header, then the token: in the address, as a bearer, or in a cookie that they set."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        cookie = f"streamflow-{scope['server'][1]}"  # Browsers share cookies among a host's ports.
        token = request.query_params.get("token") or request.headers.get("authorization", "")
        given = ticket_for(token.removeprefix("Bearer "))
        headers, answer = dict(_HEADERS), self._app
        if not self._access.knows(request.headers.get("host", "")):
            mend = "This server does not go by that host name. Add it to preview's hostnames option."
            answer = PlainTextResponse(mend, 403)
        elif self._access.token and self._access.admits(given):
            headers["set-cookie"] = f"{cookie}={given}; HttpOnly; SameSite=Lax"
        elif not self._access.admits(request.cookies.get(cookie, "")) and scope["path"] not in _PUBLIC:
            answer = Response(_FILES["locked.html"], 401, {"www-authenticate": "Bearer"}, "text/html")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        with suppress(asyncio.CancelledError):  # The server is closing; uvicorn would log it as a fault.
            await answer(scope, receive, send_with_headers)


async def _static(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in _FILES:
        raise HTTPException(404)
    return Response(_FILES[name], media_type=_TYPES.get(name.rpartition(".")[2]))


async def _state(request: Request) -> Response:
    return JSONResponse(await request.app.state.board.state(_number(request, "focus")))


async def _pictures(request: Request) -> Response:
    """Every picture newer than the viewer's last, as a form with a field for each camera.

    The page asks again when it has shown them, so it is never more than one picture behind, and any
    number of cameras share one of the six connections that a browser allows.
    """
    board: Board = request.app.state.board
    after, focus, width = (_number(request, name) or 0 for name in ("after", "focus", "width"))
    with anyio.move_on_after(_PATIENCE):
        await board.changed_since(after)
    version = board.version
    parts = [_part('Content-Disposition: form-data; name="version"', b"%d" % version)]
    for camera in board.cameras:
        if camera.version > after:
            header = f'Content-Disposition: form-data; name="{camera.id}"; filename="jpeg"'
            jpeg = camera.jpeg(width if camera.id == focus else _THUMBNAIL)
            parts.append(_part(f"{header}\r\nContent-Type: image/jpeg", jpeg))
    body = b"".join([f"--{_BOUNDARY}".encode(), *parts, b"--\r\n"])
    return Response(body, media_type=f"multipart/form-data; boundary={_BOUNDARY}")


async def _snapshot(request: Request) -> Response:
    with anyio.move_on_after(_PATIENCE):
        return Response(await anext(_Pictures(request)), media_type="image/jpeg")
    raise HTTPException(503, "This camera has no picture yet.")


async def _stream(request: Request) -> Response:
    return StreamingResponse(
        _Motion(_Pictures(request)), media_type=f"multipart/x-mixed-replace; boundary={_BOUNDARY}"
    )


class _Pictures(AsyncIterator[bytes]):
    """One camera's pictures, less those that the reader was too slow for. It outlasts a restart."""

    def __init__(self, request: Request) -> None:
        self._board: Board = request.app.state.board
        names = [camera.name for camera in self._board.cameras]
        self._name = request.query_params.get("camera", min(names, default=None))
        if self._name not in names:
            raise HTTPException(404, f"There is no such camera. There are: {', '.join(names)}.")
        self._width = _number(request, "width")
        self._seen = 0

    async def __anext__(self) -> bytes:
        while True:
            version = self._board.version
            if camera := self._fresh():
                self._seen = camera.version
                return camera.jpeg(self._width)
            await self._board.changed_since(version)

    def _fresh(self) -> Camera | None:
        return next((c for c in self._board.cameras if c.name == self._name and c.version > self._seen), None)


class _Motion(AsyncIterator[bytes]):
    """Pictures as Motion JPEG."""

    def __init__(self, pictures: _Pictures) -> None:
        self._pictures = pictures
        self._opening = f"--{_BOUNDARY}".encode()

    async def __anext__(self) -> bytes:
        await anyio.lowlevel.checkpoint()  # However fast pictures come, other viewers get a turn.
        jpeg = await anext(self._pictures)
        opening, self._opening = self._opening, b""
        return opening + _part(f"Content-Type: image/jpeg\r\nContent-Length: {len(jpeg)}", jpeg)


def _part(headers: str, body: bytes) -> bytes:
    """One part of a multipart body, with the boundary after it, which is what makes a viewer show it."""
    return b"".join([f"\r\n{headers}\r\n\r\n".encode(), body, f"\r\n--{_BOUNDARY}".encode()])


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text and not (text.isdecimal() and len(text) < 20):
        raise HTTPException(400, f"{name} must be a whole number.")
    return int(text) if text else None
