"""The plan, the summary and the scores as text. Each is drawn from the same object that `--json` prints."""

from collections.abc import Mapping
from typing import Any

from addnorm.config import spell_duration
from addnorm.errors import plural
from addnorm.messages import say
from addnorm.tasks import TASKS
from addnorm.terminal import aligned, number, shortened

Facts = Mapping[str, Any]
_MOST_LINES = 30


def said(rows: list[list[str]]) -> list[list[str]]:
    return [[say(cell) for cell in row] for row in rows]


def column_rows(facts: Facts) -> list[list[str]]:
    def line(name: str, column: Facts) -> list[str]:
        empty = f"; {column['empty']:,} empty" if column["empty"] else ""
        return [name, say(column["type"]), say(column["reason"] + empty)]

    return [line(name, column) for name, column in facts["columns"].items()]


def _checks(facts: Facts) -> list[str]:
    """Class balance, duplicates and leaks. Translation, and a summary from before format 4, have none."""
    if "duplicates" not in facts:
        return []
    lines, rows, duplicates = [], facts["rows"], facts["duplicates"]
    if balance := facts.get("balance"):
        ranked = sorted(balance.items(), key=lambda item: -item[1])
        shares = [f"{shortened(name, 20)} {count:,} ({count / rows:.1%})" for name, count in ranked]
        lines.append(["Classes", ", ".join(shares if len(shares) <= 6 else [*shares[:4], "...", shares[-1]])])
    repeats = f"{duplicates['rows']:,} of {rows:,} rows have the inputs of an earlier row"
    conflicts = f", {duplicates['conflicting']:,} of them with another target" * bool(duplicates["conflicting"])
    lines.append(["Duplicates", repeats + conflicts if duplicates["rows"] else "none"])
    if "leaks" in facts:
        lines += [["Leak", leak["finding"]] for leak in facts["leaks"]] or [["Leaks", "none found"]]
    return [say("Checks"), *aligned(said(lines))]


def _reading(facts: Facts) -> str:
    def part(name: str, value: object) -> str:
        return f"{name.replace('_', ' ')} {repr(value) if name in ('separator', 'sheet') else value}"

    return say(", ").join(map(say, [plural(facts["rows"], "row"), *(part(*item) for item in facts["read_as"].items())]))


def schedule_lines(facts: Facts) -> list[list[str]]:
    recipe = facts["recipe"]
    batch = f"{recipe['batch_size']}" + f" x {recipe['accumulate']}" * (recipe["accumulate"] > 1)
    muon = " with Muon" * (recipe.get("optimizer") == "muon")
    frozen = f", embeddings and {plural(recipe['freeze'], 'layer')} frozen" if recipe.get("freeze") else ""
    dropout = f", dropout {recipe['dropout']:g}" if "dropout" in recipe else ""
    length = f"{plural(recipe['steps'], 'step')} ({facts['epochs']:g} epoch{'s' * (facts['epochs'] != 1)})"
    early = ", or less if it stops early" * (0 < recipe["patience"] < recipe["steps"] / recipe["validate_every"] - 1)
    return [
        ["Device", facts["device"]],
        ["Schedule", f"{length}, batch {batch}, learning rate {recipe['lr']:g}{muon}{frozen}{dropout}"],
        ["Time", f"about {spell_duration(facts['estimated_seconds'])}{early}"],
    ]


def _takes_shortcuts(facts: Facts) -> bool:
    recipe = facts["recipe"]
    return "quality" in facts and (recipe["layers"] < facts["base_layers"] or recipe["freeze"] > 0)


def _recipe(facts: Facts) -> str:
    if not _takes_shortcuts(facts):
        return "full fine-tuning: every layer is kept and trained"
    kept, frozen = facts["recipe"]["layers"], facts["recipe"]["freeze"]
    shape = f"keep {kept} of the base's {plural(facts['base_layers'], 'layer')}, and train the top {kept - frozen}"
    name = f"{facts['quality']}: " if facts["quality"] else ""
    return f"{name}{shape} (--quality or --time trades time for accuracy)"


def plan_rows(facts: Facts) -> list[list[str]]:
    """As much of the plan as is known: `inspect` has no device or schedule, and without a target no task."""
    lines = [["Data", _reading(facts)]]
    if facts["task"]:
        source = f"{facts['source']!r} to " if "source" in facts else ""
        how = f" ({facts['held_out']})" if "held_out" in facts else ""
        lines += [
            ["Task", f"{facts['task']} {source}{facts['target']!r} ({facts['task_reason']})"],
            ["Split", f"{facts['split']['train']:,} rows to train, {facts['split']['valid']:,} to validate{how}"],
        ]
        if facts["base"]:
            language = "neither Chinese nor English" if facts["language"] == "other" else facts["language"]
            lines.append(["Base", f"{facts['base']} (the text is {language})"])
        lines.append(["Network", facts["network"]])
    if "quality" in facts:
        lines.append(["Recipe", _recipe(facts)])
    if "recipe" in facts:
        lines += schedule_lines(facts)
    return said(lines)


def plan(facts: Facts) -> str:
    columns = [say("Columns"), *aligned(column_rows(facts))]
    return "\n".join([*columns, *_checks(facts), say("Plan"), *aligned(plan_rows(facts))])


def score_lines(rows: Mapping[str, Facts]) -> list[str]:
    names = list(next(iter(rows.values())))
    body = [[say(label), *(number(row[name]) if name in row else "-" for name in names)] for label, row in rows.items()]
    return aligned([["", *names], *body], numbers_from=1)


def class_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """The scores of each class, label or type of entity, under a title."""
    if not (classes := facts.get("classes") or facts.get("types")):
        return None
    title, unit = (
        ("By type (start, end and type must all match)", "entities") if "types" in facts else ("By class", "rows")
    )
    shown = list(classes)
    if len(shown) > _MOST_LINES:
        title = f"The {_MOST_LINES} largest of {len(shown):,} classes (--json has all)"
        shown = sorted(shown, key=lambda name: -classes[name][unit])[:_MOST_LINES]
    scores = [name for name in classes[shown[0]] if name != unit]
    body = [[name, *(f"{classes[name][s]:.4f}" for s in scores), f"{classes[name][unit]:,}"] for name in shown]
    return say(title), [["", *map(say, scores), say(unit)], *body]


def _classes(facts: Facts) -> list[str]:
    table = class_table(facts)
    return [table[0], *aligned(table[1], numbers_from=1)] if table else []


def _signatures(facts: Facts) -> list[str]:
    if "signatures" not in facts:
        return []
    words = {"zh": " (BLEU uses Chinese tokenisation)", "char": " (BLEU counts characters)"}
    note = next((text for name, text in words.items() if f"|tok:{name}|" in facts["signatures"]["bleu"]), "")
    return [say(f"sacreBLEU signatures{note}"), *aligned(facts["signatures"].items())]


def training_story(facts: Facts) -> str:
    stopped = f", stopped early at {facts['last_step']:,}" if facts["last_step"] < facts["recipe"]["steps"] else ""
    return f"best at step {facts['best_step']:,}{stopped}; trained for {spell_duration(facts['training_seconds'])}"


def shortfall(facts: Facts) -> str:
    names = [name.replace("linear", "n-gram") if facts.get("language") else name for name in facts["not_beaten"]]
    more = TASKS[facts["task"]].more_data
    longer = "--quality best" if _takes_shortcuts(facts) else "longer training"
    missed = f"This model does not beat the {' and '.join(names)} baseline on {facts['headline']}"
    return f"{missed}. {more} or {longer} may help."


def scored_rows(facts: Facts) -> str:
    note = TASKS[facts["task"]].validation_note
    scored = plural(facts["recipe"]["valid_rows"], "row") + f", {note}" * bool(note)
    if scouts := facts.get("scouts"):
        scored += f", by the {plural(scouts, 'member')} that never trained on them"
    return scored


def summary(facts: Facts) -> str:
    baselines = facts["baselines"]
    rows = {"this model": facts["metrics"]}
    rows |= {f"baseline: {baseline['description']}": baseline["metrics"] for baseline in baselines.values()}
    lines = [say(shortfall(facts))] if facts["not_beaten"] else []
    lines += [say(f"Validation on {scored_rows(facts)} ({training_story(facts)})"), *score_lines(rows)]
    return "\n".join(lines + _classes(facts) + _signatures(facts))


def evaluation(facts: Facts) -> str:
    scores = aligned([[name, number(value)] for name, value in facts["metrics"].items()], numbers_from=1)
    beam = f", with beam {facts['beam']}" if "beam" in facts else ""
    return "\n".join(
        [say(f"Scores on {plural(facts['rows'], 'row')}{beam}"), *scores, *_classes(facts), *_signatures(facts)]
    )


def comparison(facts: Facts) -> str:
    metric = facts["metric"]
    rows = [["", f"mean {metric}", "spread", "lowest", "highest", "steps"]]
    for one in facts["variants"]:
        values = (one["mean"], one["std"], min(one["scores"]), max(one["scores"]))
        rows.append([one["name"], *map(number, values), f"{one['steps']:,}"])
    for one in facts["baselines"].values():
        rows.append([f"baseline: {one['description']}", number(one["metrics"][metric]), "", "", "", ""])
    title = f"{facts['seeds']} seeds each, on the same {plural(facts['rows'], 'validation row')}"
    lines = [f"{title}; the spread is their standard deviation", *aligned(rows, numbers_from=1), facts["verdict"]]
    return "\n".join(lines + [f"The curves are in {facts['curves']}."] * bool(facts["curves"]))


def int8_lines(facts: Facts) -> list[str]:
    agreement = f"Agreement {facts['agreement']:.4f}; drop {facts['drop']:.4f}, where {facts['tolerance']} is allowed"
    scores = score_lines({name: facts[name] for name in ("float", "int8")})
    return [f"int8 against float, on {plural(facts['rows'], 'row')}", *scores, agreement]


def bundle(facts: Facts) -> str:
    checked = f"in float, within {facts['difference']:.0e} of PyTorch on made-up rows of several lengths"
    lines = [
        ["Task", facts["task"]],
        ["Network", facts["network"]],
        ["Weights", facts["precision"]],
        ["Checked", checked],
    ]
    return "\n".join(aligned(lines) + (int8_lines(facts["int8"]) if "int8" in facts else []))


def inspection(facts: Facts) -> str:
    if "model" not in facts:
        return plan(facts)
    if "precision" in facts:
        return f"{facts['model']}: an ONNX bundle, written by addnorm {facts['addnorm']}\n{bundle(facts)}"
    if "imported" in facts:
        lines = [["Task", facts["task"]], ["Predicts", facts["predicts"]], ["Network", facts["network"]]]
        return "\n".join([f"{facts['model']}: a Hugging Face BERT, already fine-tuned", *aligned(lines)])
    origin = f"{facts['model']}: written by addnorm {facts['addnorm']} in format {facts['format']}"
    repeat = [say("To repeat the run"), f"  {facts['command']}"] if facts["command"] else []
    return "\n".join([say(origin), plan(facts), summary(facts), *repeat])


def _spans(spans: list[Facts]) -> list[str]:
    def cells(span: Facts) -> list[str]:
        place = f"{span['start']}-{span['end']}" if span["text"] else ""
        return [span["text"] or "(no answer)", span.get("type", ""), place, f"{span['confidence']:.4f}"]

    return aligned(map(cells, spans), numbers_from=2)


def _likeliest(record: Facts, most: int) -> list[str]:
    chances = {key.removeprefix("probability_"): p for key, p in record.items() if key.startswith("probability_")}
    top = sorted(chances.items(), key=lambda item: -item[1])[:most]
    return aligned([[name, f"{chance:.4f}"] for name, chance in top], numbers_from=1)


def prediction(record: Facts) -> str:
    """One prediction, with its likeliest classes, its spans or its next best outputs."""
    value = record["prediction"]
    if "top_answers" in record:
        return "\n".join([f"prediction: {value or '(no answer)'}", *_spans(record["top_answers"])])
    if isinstance(value, list) and len(record) == 1:
        return "\n".join([f"prediction: {len(value)} {'entity' if len(value) == 1 else 'entities'}", *_spans(value)])
    if isinstance(value, list):
        return "\n".join([f"prediction: {', '.join(value) or '(no label)'}", *_likeliest(record, len(value) + 5)])
    if "prediction_2" in record and "confidence" not in record:
        outputs = [name for name in record if name.startswith("prediction")]
        rows = [[f"{record[name.replace('prediction', 'score')] or 0:.4f}", record[name]] for name in outputs]
        return "\n".join([f"prediction: {record['prediction']}", *aligned(rows)])
    if "confidence" not in record:
        return f"prediction: {value if isinstance(value, str) else number(value)}"
    return "\n".join([f"prediction: {value} (confidence {record['confidence']:.4f})", *_likeliest(record, 5)])
