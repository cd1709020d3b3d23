"""The commands that deploy a model: export and serve."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.core.extras import requires_extra
from addnorm.core.messages import message

_FORMATS = "onnx: a bundle that runs without torch. hf: a folder that transformers loads."
_HOST = "0.0.0.0 lets other machines in, with a token."
_TOKEN = "Require this bearer token; by default ADDNORM_TOKEN."
_ALLOW_HOST = "Also answer to this name, as behind a proxy. Repeatable."
_Embeddings = Annotated[bool, typer.Option("--embeddings", help="Give a text model's vectors, not its predictions.")]


@o.with_flags(**o.TEXT_READING)
def export(
    model: o.ModelFolder,
    format_: Annotated[str, typer.Option("--format", metavar="FORMAT", help=_FORMATS)],
    flags: o.Flags,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The new folder; by default MODEL-FORMAT.")] = None,
    overwrite: o.Overwrite = False,
    embeddings: _Embeddings = False,
    int8: Annotated[bool, typer.Option("--int8", help="Make BERT smaller and quicker. Needs --data.")] = False,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Held-out rows to measure it on.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write it even if it scores worse than allowed.")] = False,
    as_json: o.Json = False,
) -> None:
    """Write a model as an ONNX bundle, or for transformers."""
    with command(as_json) as finish:
        from addnorm.model import load
        from addnorm.report import pages
        from addnorm.tasks.embed import Embed

        out = out or Path(f"{model.resolve().name}-{format_.lower()}" + "-int8" * int8)
        choices: dict[str, Any] = {
            "overwrite": overwrite,
            "embeddings": embeddings,
            "int8": int8,
            "data": data,
            "force": force,
        }
        facts = load(model, device="cpu").export(out, format=format_, **o.settings_from(flags) | choices)
        if facts["format"] == "hf":
            lines = pages.export_lines(facts["measured"]) if "measured" in facts else []
            lines.append(f"Wrote {out}. transformers loads it with from_pretrained.")
            if strategy := facts.get("aggregation_strategy"):
                lines.append(f'Give its pipeline aggregation_strategy="{strategy}", as it was measured with.')
            return finish(facts, "\n".join(lines))
        users = "embed and serve" if facts["task"] == Embed.name else "predict, evaluate and serve"
        return finish(facts, f"{pages.bundle(facts)}\nWrote {out}. {users} take it as MODEL, and need no torch for it.")


def serve(
    model: o.ModelFolder,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help=_HOST)] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8000,
    token: Annotated[o.Text, typer.Option(help=_TOKEN)] = None,
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_ALLOW_HOST)] = None,
    max_bytes: Annotated[int, typer.Option(metavar="N", min=1, help="Of one request's body.")] = 1_000_000,
    max_rows: Annotated[int, typer.Option(metavar="N", min=1, help="In one request.")] = 1000,
    max_queue: Annotated[int, typer.Option(metavar="N", min=1, help="Requests that may wait.")] = 256,
    batching: Annotated[bool, typer.Option(help="Let requests that wait share a pass.")] = True,
    embeddings: _Embeddings = False,
    effort: o.Effort = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Answer POST /predict over HTTP, with a page at / to try the model."""
    with command(as_json) as finish:
        from addnorm.serving.access import check_token

        token = os.environ.get("ADDNORM_TOKEN") if token is None else token  # typer would take an empty one for none.
        check_token(token)
        with requires_extra("serve", message("run-purpose-serve")):
            from addnorm.serving.app import Limits
            from addnorm.serving.server import run_server
        from addnorm.model import load
        from addnorm.serving.service import Service

        def ready(url: str, new_token: str | None) -> None:
            text = f"Ready at {url}. Open it in a browser, or POST to {url}/predict. Ctrl-C stops it."
            if new_token:
                text += f"\nRequests need the token {new_token}\nTo keep one token across restarts, set ADDNORM_TOKEN."
            finish({"url": url} | ({"token": new_token} if new_token else {}), text)

        service = Service(load(model, device=device or "auto"), embeddings, effort)
        limits = Limits(body_bytes=max_bytes, rows=max_rows, queue=max_queue, batching=batching)
        run_server(service, limits, host=host, port=port, token=token, allowed_hosts=allow_host or (), ready=ready)
