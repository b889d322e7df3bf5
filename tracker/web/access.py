"""Who may see positions, and what a browser may do with the page."""

import hashlib
import hmac
import re
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from tracker.config.service import TILE_SERVER
from tracker.web.site import Site, is_loopback

STATIC = Path(__file__).with_name("static")
NO_TOKEN = "positions are not served beyond loopback without a token; set TRACKERD_TOKEN or service.token_file"

_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([a-z0-9.]+))(?::\d+)?")
_PUBLIC = re.compile(r"/(healthz|metrics|static/.*)")
"""These say nothing of any target."""


class Access:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._digest = site.token and _digest(site.token)
        # Browsers share cookies between a host's ports.
        self._cookie = f"trackerd-{site.port}"
        tiles = TILE_SERVER.match(site.service.tiles or "")
        images = f"'self' data: {tiles[0].replace('{s}', '*') if tiles else ''}".strip()
        self._headers = {
            "Content-Security-Policy": f"default-src 'none'; script-src 'self'; style-src 'self'; img-src {images};"
            " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        # A foreign name that resolves to loopback is how a web site would get at a local service.
        if self._site.is_local and host and not _names_loopback(host):
            raise web.HTTPForbidden(text="on loopback, the Host must be localhost or a loopback address\n")
        if request.headers.get("Origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise web.HTTPForbidden(text="requests from other sites are refused\n")
        if not _PUBLIC.fullmatch(request.path) and (answer := self._demand_token(request)) is not None:
            return answer
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(self._headers)
        response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"

    def _demand_token(self, request: web.Request) -> web.Response | None:
        """What to answer in place of what was asked for, if anything."""
        if not self._digest:
            return None if self._site.is_local else web.Response(status=403, text=f"{NO_TOKEN}\n")
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        given = bearer if scheme.lower() == "bearer" else request.query.get("token")
        shown = request.cookies.get(self._cookie, "") if given is None else _digest(given)
        if not (shown.isascii() and hmac.compare_digest(shown, self._digest)):
            refusal = web.Response(status=401, text="needs the token\n", headers={"WWW-Authenticate": "Bearer"})
            if request.path == "/":
                refusal.text, refusal.content_type = (STATIC / "locked.html").read_text("utf-8"), "text/html"
            return refusal
        if request.path == "/" and "token" in request.query:
            # Takes the token out of the address bar.
            redirect = web.Response(status=303, headers={"Location": "./"})
            redirect.set_cookie(self._cookie, self._digest, httponly=True, samesite="Lax")
            return redirect
        return None


def _names_loopback(host: str) -> bool:
    """At any port, since a tunnel may change that."""
    parts = _HOST.fullmatch(host)
    return bool(parts and is_loopback(parts[1] or parts[2]))


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
