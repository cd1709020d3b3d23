"""The commands that deploy a model: export and serve."""

import os
from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.core.errors import ConfigError
from addnorm.core.extras import requires_extra
from addnorm.core.files import user_path
from addnorm.core.messages import message, translate

_Embeddings = Annotated[bool, typer.Option("--embeddings")]


@o.with_flags(**o.TEXT_READING)
def export(
    model: o.ModelFolder,
    format_: Annotated[str, typer.Option("--format", metavar="FORMAT")],
    flags: o.Flags,
    out: Annotated[Path | None, typer.Option(metavar="DIR")] = None,
    overwrite: o.Overwrite = False,
    embeddings: _Embeddings = False,
    int8: Annotated[bool, typer.Option("--int8")] = False,
    max_size: Annotated[o.Text, typer.Option(metavar="SIZE")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    force: Annotated[bool, typer.Option("--force")] = False,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.model import load
        from addnorm.report import pages
        from addnorm.tasks.embed import Embed
        from addnorm.tasks.match import Match

        out = out or Path(f"{model.resolve().name}-{format_.lower()}" + ("-small" if max_size else "-int8" * int8))
        choices = {"embeddings": embeddings, "int8": int8, "max_size": max_size, "data": data, "force": force}
        facts = load(model, device="cpu").exported(
            user_path(out), format_, overwrite, o.settings_from(flags), **choices
        )
        if facts["format"] == "hf":
            lines = pages.export_lines(facts["measured"]) if "measured" in facts else []
            lines.append(translate("result-hf", path=out))
            if strategy := facts.get("aggregation_strategy"):
                lines.append(translate("result-hf-strategy", strategy=strategy))
            return finish(facts, "\n".join(lines))
        has_vectors = facts["task"] in (Embed.name, Match.name)
        wrote = translate("result-bundle-of-vectors" if has_vectors else "result-bundle", path=out)
        return finish(facts, f"{pages.bundle(facts)}\n{wrote}")


@o.with_flags(**o.READING, set_=o.SetReading)
def serve(
    model: o.ModelFolder,
    flags: o.Flags,
    to: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    to_column: Annotated[o.Text, typer.Option(metavar="COL")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1)] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8000,
    token: Annotated[o.Text, typer.Option(metavar="SECRET")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME")] = None,
    max_bytes: Annotated[int, typer.Option(metavar="N", min=1)] = 1_000_000,
    max_rows: Annotated[int | None, typer.Option(metavar="N", min=1)] = None,
    max_queue: Annotated[int, typer.Option(metavar="N", min=1)] = 256,
    batching: bool = True,
    embeddings: _Embeddings = False,
    effort: o.Effort = None,
    min_precision: o.MinPrecision = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.serving.access import check_token

        token = os.environ.get("ADDNORM_TOKEN") if token is None else token  # typer would take an empty one for none.
        check_token(token)
        reading = o.settings_from(flags)
        if to is None and (to_column or top or reading):
            raise ConfigError(message("serve-without-to"))
        of_predictions = {"--embeddings": embeddings, "--effort": effort, "--min-precision": min_precision}
        if to and (flag := next(filter(of_predictions.get, of_predictions), None)):
            raise ConfigError(message("serve-to-with-flag", flag=flag))
        with requires_extra("serve", message("run-purpose-serve")):
            from addnorm.serving.app import Limits
            from addnorm.serving.server import run_server
        from addnorm.model import load
        from addnorm.serving.search import SearchService
        from addnorm.serving.service import Service

        def ready(url: str, new_token: str | None) -> None:
            text = translate("result-serving", url=url)
            if new_token:
                text += "\n" + translate("result-token", token=new_token)
            finish({"url": url} | ({"token": new_token} if new_token else {}), text)

        trained = load(model, device=device or "auto")
        trained.inference.predictor.preload()
        service: Service
        if to:
            service = SearchService(trained, trained.search(to, to_column, reading), top or 5)
        else:
            service = Service(trained, embeddings, effort, min_precision=min_precision)
        rows = max_rows or (1000 if service.is_by_row else 50_000)  # A forecast takes a whole history.
        limits = Limits(body_bytes=max_bytes, rows=rows, queue=max_queue, batching=batching)
        run_server(service, limits, host=host, port=port, token=token, allowed_hosts=allow_host or (), ready=ready)
