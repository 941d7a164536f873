"""Shows reports on our Prefect server, at /reports/, to those who have its login."""

import base64
import contextlib
import hashlib
import hmac
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from nighttrain.common.redaction import redact
from nighttrain.configs.preset import NIGHTLY
from nighttrain.errors import InfrastructureError
from nighttrain.results.published import published

LOGIN_PAGE = files(__package__).joinpath("report_login.html").read_text(encoding="utf-8")


def _headers() -> dict[str, str]:
    """A report comes from storage, which others may write to, and shares an origin with the UI's stored login.

    So the only script that may run is the login page's own.
    """
    script = LOGIN_PAGE.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; script-src 'sha256-{digest}'; connect-src 'self'; style-src 'unsafe-inline'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        ),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }


def reports_route(login: str) -> Route:
    authorization = b"Basic " + base64.b64encode(login.encode())

    def answer(request: Request) -> Response:
        if hmac.compare_digest(request.headers.get("Authorization", "").encode(), authorization):
            name = request.path_params["name"].rstrip("/")
            response = _report(f"latest/{NIGHTLY}" if name in ("", "latest") else name)
        else:  # a click carries no login; this page asks again with the one that the UI has stored
            response = HTMLResponse(LOGIN_PAGE, 401)
        response.headers.update(_headers())
        return response

    return Route("/reports/{name:path}", answer)


def _report(name: str) -> Response:
    try:
        if (report := published(name)) is None:
            what = "This deployment has not finished a whole run yet." if name.startswith("latest/") else ""
            return PlainTextResponse(f"There is no report at this address. {what}", 404)
        with contextlib.suppress(FileNotFoundError):
            return HTMLResponse(report.file.read_bytes())
    except InfrastructureError as error:
        return PlainTextResponse(redact(f"The report's storage failed: nighttrain serve {error}"), 502)
    return PlainTextResponse("This report was pruned. `nighttrain report ID` writes it again from its record.", 404)
