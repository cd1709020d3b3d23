"""The FastAPI app: its routes and error handlers."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from addnorm.core.errors import AddnormError, CellError
from addnorm.core.messages import say, using_language
from addnorm.serving import try_it
from addnorm.serving.access import check_token
from addnorm.serving.batcher import QueueFull
from addnorm.serving.form_notes import form_notes
from addnorm.serving.guard import Guard, problem
from addnorm.serving.lanes import LANE_SIZES, Lanes
from addnorm.serving.schema import Problem, reply_schema, request_schema
from addnorm.serving.service import PredictRequest, Reply, Service
from addnorm.serving.upload import Upload
from addnorm.version import __version__

_BATCH_ROWS = 256
_Language = Annotated[str, Header()]
_Bytes = Annotated[Literal["application/octet-stream"], Header()]  # A browser lets no other site send this type.
_BODY_HINT = 'Send {"rows": [{"column": value}]} as application/json; /openapi.json lists the columns.'
_PROBLEMS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The Host header does not name this server.",
    413: "The body is too large.",
    422: "The rows do not suit the model, or are too many.",
    429: "The queue is full.",
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int
    rows: int
    queue: int
    batching: bool


def _on_validation_error(_: Request, error: Any) -> JSONResponse:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return problem(422, f"The body is not whole JSON. {_BODY_HINT}")
    place = ".".join(map(str, first["loc"][1:4])) or "body"
    return problem(422, f"{place}: {first['msg']}. {_BODY_HINT}")


def _on_http_error(_: Request, error: Any) -> JSONResponse:
    return problem(error.status_code, str(error.detail), error.headers)


def _response(predictions: list[str], key: str, remarks: list[Any]) -> Response:
    """Return the predictions, which are JSON already, with the remarks on them under `key`."""
    text = json.dumps(remarks, ensure_ascii=False, separators=(",", ":"))
    return Response(f'{{"predictions":[{",".join(predictions)}],"{key}":{text}}}', media_type="application/json")


async def _while_connected(client: Request, reply: asyncio.Future[Reply]) -> Reply:
    """Wait for the reply, but cancel it if the client disconnects or the server gives up on the request."""
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(client.receive())  # No other message follows the body.
    try:
        await asyncio.wait([reply, disconnect], return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnect.cancel()
        reply.cancel()
    if reply.cancelled():
        raise HTTPException(499, "The client has disconnected.")
    return reply.result()


def make_app(service: Service, limits: Limits, token: str | None, hosts: tuple[str, ...] | None = ()) -> FastAPI:
    check_token(token)
    app = FastAPI(title=f"addnorm: {service.task}", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, hosts=hosts, max_bytes=limits.body_bytes)
    app.add_exception_handler(RequestValidationError, _on_validation_error)
    app.add_exception_handler(HTTPException, _on_http_error)
    lane_sizes = LANE_SIZES if service.is_thread_safe else ()
    lanes = Lanes(service.answer, _BATCH_ROWS if limits.batching else 1, limits.queue, lane_sizes)
    rows_schema: Any = request_schema(service, limits.rows, limits.body_bytes)
    explanations, hints, features = service.outputs_with(explain=True), service.hints, service.features
    optional_outputs = explanations | service.outputs_with(coverage=0.5) | service.outputs_with(min_precision=0.01)
    page_coverage = try_it.COVERAGE if service.outputs_with(coverage=try_it.COVERAGE) else None

    def request_of(body: rows_schema, explain: bool | None, coverage: float | None) -> PredictRequest:
        given = body.model_dump(by_alias=True, exclude_unset=True)
        effort, precision = given.get("effort") or service.effort, given.get("min_precision") or service.min_precision
        return PredictRequest(given["rows"], effort, explain or None, coverage, precision)

    async def answer(client: Request, request: PredictRequest) -> Reply:
        if not (request.rows or request.upload):
            return {"predictions": [], "warnings": []}
        try:
            return await _while_connected(client, lanes.submit(request))
        except QueueFull:
            advice = f"{limits.queue:,} requests are already waiting. Try again shortly."
            raise HTTPException(429, advice, {"Retry-After": "1"}) from None
        except AddnormError as error:
            raise HTTPException(422, error.message) from error

    @app.post(
        "/predict",
        response_model=reply_schema(service.outputs, optional_outputs),
        responses={status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # For OpenAPI only; `Guard` checks it.
    )
    async def predict(client: Request, body: rows_schema) -> Response:
        """One prediction for each row, in order. A forecaster gives one for each series and future date."""
        reply = await answer(client, request_of(body, body.explain, body.coverage))
        return _response(reply["predictions"], "warnings", reply["warnings"])

    @app.post("/try", include_in_schema=False)
    async def predict_for_page(client: Request, body: rows_schema, accept_language: _Language = "") -> Response:
        request = request_of(body, bool(explanations), page_coverage)._replace(is_form=True)
        with using_language(try_it.browser_language(accept_language)):
            try:
                reply = await answer(client, request)
            except HTTPException as error:
                if not isinstance(cause := error.__cause__, CellError):
                    return problem(error.status_code, say(error.detail), error.headers)
                reply = {"predictions": [], "warnings": [cause.message]}  # The page marks the field.
            row = request.rows[0] if request.rows and service.is_by_row else {}
            notes = await asyncio.to_thread(form_notes, row, features, hints, reply["warnings"])
        return _response(reply["predictions"], "notes", notes)

    @app.post("/try-file", include_in_schema=False)
    async def predict_file(
        client: Request, name: str, content_type: _Bytes, accept_language: _Language = ""
    ) -> Response:
        upload = Upload(name, await client.body(), limits.rows, limits.body_bytes)
        request = PredictRequest([], service.effort, min_precision=service.min_precision, upload=upload)
        with using_language(try_it.browser_language(accept_language)):
            try:
                reply = await answer(client, request)
            except HTTPException as error:
                return problem(error.status_code, say(error.detail), error.headers)
            return JSONResponse({**reply["download"], "notes": list(map(say, reply["warnings"]))})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Report that the server is ready. The port opens only after the model has loaded."""
        return {"status": "ready"}

    @app.get("/", include_in_schema=False)
    async def page(accept_language: _Language = "") -> HTMLResponse:
        headers = {"Content-Security-Policy": try_it.POLICY, "Vary": "Accept-Language"}
        return HTMLResponse(try_it.render_page(try_it.browser_language(accept_language)), headers=headers)

    return app
