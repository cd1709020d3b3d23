"""The command line that repeats a run, with its steps spelt out in place of a time budget."""

from addnorm.config import FLAGS, Settings
from addnorm.display.shell import command_line
from addnorm.train.recipe import Recipe


def repeat_command(data: str, valid: str | None, target: str, settings: Settings, recipe: Recipe, held_out: int) -> str:
    given = {"target": target, **settings.given(), "steps": recipe.steps}
    if recipe.valid_rows < held_out:
        given["valid_rows"] = recipe.valid_rows
    words = ["fit", data, *(["--valid", valid] if valid else [])]
    for name, value in given.items():
        if name in ("time", "epochs"):
            continue
        if name == "ignore":
            words += [word for column in value for word in ("--ignore", column)]
        elif name == "types":
            words += [word for column, kind in value.items() for word in ("--type", f"{column}={kind}")]
        elif name in FLAGS:
            words += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else str(value)]
        else:
            words += ["--set", f"{name}={','.join(map(str, value)) if name == 'hidden' else value}"]
    return command_line(*words)
