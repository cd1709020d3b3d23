"""Plans, summaries, scores and predictions as text, each formatted from the dictionary that `--json` prints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from addnorm.analysis.findings import validation_rows
from addnorm.core.config import duration
from addnorm.core.errors import listing
from addnorm.core.messages import Message, joined, lookup, message, say, translate
from addnorm.core.terminal import aligned, number, shortened
from addnorm.report.acceptance_pages import acceptance_lines, accepted_lines, precision_table
from addnorm.report.wording import listed_with_and, metric_name
from addnorm.tasks import TASKS

Facts = Mapping[str, Any]
_MAX_CLASS_ROWS = 30


def translate_cells(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    """Translate each cell into the user's language. Cells must be messages or stored facts, never the user's data."""
    return [[say(cell) for cell in row] for row in rows]


def column_rows(facts: Facts) -> list[list[str]]:
    def line(name: str, column: Facts) -> list[str]:
        reason, empty = say(column["reason"]), column["empty"]
        reason = translate("column-with-gaps", reason=reason, count=empty) if empty else reason
        return [name, say(lookup("column-type", column["type"])), reason]

    return [line(name, column) for name, column in facts["columns"].items()]


def _leak(leak: Facts) -> Message:
    if not leak.get("left_out"):
        return leak["finding"]
    return message("checks-leak-left-out", finding=leak["finding"], columns=listing(leak["left_out"]))


def _checks(facts: Facts) -> list[str]:
    """Return the lines on class balance, duplicates and leaks: none if the summary has no such checks."""
    if "duplicates" not in facts:
        return []
    lines, rows, duplicates = [], facts["rows"], facts["duplicates"]
    if balance := facts.get("balance"):
        ranked = sorted(balance.items(), key=lambda item: -item[1])
        shares = [f"{shortened(name, 20)} {count:,} ({count / rows:.1%})" for name, count in ranked]
        shown = shares if len(shares) <= 6 else [*shares[:4], "...", shares[-1]]
        lines.append([translate("label-classes"), ", ".join(shown)])
    id = "checks-duplicates" if duplicates["rows"] else "checks-no-duplicates"
    repeats = [message(id, count=duplicates["rows"], total=rows)]
    repeats += [message("checks-conflicts", count=duplicates["conflicting"])] * bool(duplicates["conflicting"])
    lines += translate_cells([[message("label-duplicates"), joined("join-comma", repeats)]])
    if "leaks" in facts:
        leaks = [[message("label-leak"), _leak(leak)] for leak in facts["leaks"]]
        lines += translate_cells(leaks or [[message("label-leaks"), message("checks-no-leaks")]])
    return [translate("label-checks"), *aligned(lines)]


def schedule_lines(facts: Facts) -> list[list[str]]:
    recipe = facts["recipe"]
    batch = f"{recipe['batch_size']}" + f" x {recipe['accumulate']}" * (recipe["accumulate"] > 1)
    steps, epochs = message("count-steps", count=recipe["steps"]), message("count-epochs", count=facts["epochs"])
    schedule = message("plan-schedule", steps=steps, epochs=epochs, batch=batch, lr=recipe["lr"])
    parts = [message("plan-muon", schedule=schedule) if recipe.get("optimizer") == "muon" else schedule]
    parts += [message("plan-frozen", count=recipe["freeze"])] if recipe.get("freeze") else []
    parts += [message("plan-dropout", dropout=recipe["dropout"])] if "dropout" in recipe else []
    may_stop = 0 < recipe["patience"] < recipe["steps"] / recipe["validate_every"] - 1
    time = message("plan-time-or-less" if may_stop else "plan-time", time=duration(facts["estimated_seconds"]))
    return [
        [message("label-device"), facts["device"]],
        [message("label-schedule"), joined("join-comma", parts)],
        [message("label-time"), time],
    ]


def _drops_or_freezes_layers(facts: Facts) -> bool:
    return "quality" in facts and (facts["recipe"]["layers"] < facts["base_layers"] or facts["recipe"]["freeze"] > 0)


def _recipe(facts: Facts) -> Message:
    if facts.get("rung") == "head":
        recipe = message("plan-head" if facts["head"] else "plan-head-first")
        return message("plan-named-recipe", quality=facts["quality"], recipe=recipe)
    if not _drops_or_freezes_layers(facts):
        return message("plan-full-recipe")
    kept, frozen = facts["recipe"]["layers"], facts["recipe"]["freeze"]
    recipe = message("plan-short-recipe", kept=kept, count=facts["base_layers"], trained=kept - frozen)
    return message("plan-named-recipe", quality=facts["quality"], recipe=recipe) if facts["quality"] else recipe


def _ngrams(bert_rows: int, total: int) -> Message:
    return message("plan-ngrams" if bert_rows == total else "plan-ngrams-choose-rows", count=bert_rows, total=total)


def _few_label_rows(facts: Facts) -> list[list[str]]:
    few = facts["few_labels"]
    sources = [message("source-labelled-rows", count=few["labelled"])] * bool(few["labelled"])
    sources += [message("source-class-names")] * bool(few["names"])
    sources += [message("source-words", count=facts["words"])] if "words" in facts else []
    if few["unlabelled"]:
        sources.append(message("source-unlabelled-rows", count=few["unlabelled"], total=few["unlabelled_total"]))
    method = message("plan-few-labels", sources=joined("join-comma", sources))
    score = facts["held_out"] if facts["split"]["valid"] else message("plan-no-score")
    return [[message("label-method"), method], [message("label-score"), score]]


def data_read(facts: Facts) -> Message:
    reading = [lookup("read-as", name, value=value) for name, value in facts["read_as"].items() if value != 0]
    return joined("join-comma", [message("count-rows", count=facts["rows"]), *reading])


def plan_rows(facts: Facts) -> list[list[str]]:
    """Return the plan as [label, value] rows. `inspect` knows no device or schedule, and without a target no task."""
    lines: list[list[str]] = [[message("label-data"), data_read(facts)]]
    if facts["task"]:
        id = "plan-task-from-source" if "source" in facts else "plan-task"
        name, reason = lookup("task-name", facts["task"]), say(facts["task_reason"])
        task = message(id, task=name, source=facts.get("source"), target=facts["target"], reason=reason)
        split = message("plan-split", train=facts["split"]["train"], valid=facts["split"]["valid"])
        split = message("with-remark", text=split, remark=say(facts["held_out"])) if "held_out" in facts else split
        lines.append([message("label-task"), task])
        lines += _few_label_rows(facts) if "few_labels" in facts else [[message("label-split"), split]]
        if facts["base"] and "few_labels" not in facts:
            remark = lookup("language", facts["language"].lower())
            lines.append([message("label-base"), message("with-remark", text=facts["base"], remark=remark)])
        if "continues" in facts:
            lines.append([message("label-method"), message("plan-continues", name=facts["continues"])])
        lines.append([message("label-network"), facts["network"]])
    if "words" in facts:
        lines.append([message("label-words"), message("plan-words", count=facts["words"])])
    if "passages" in facts:
        lines.append([message("label-passages"), facts["passages"]])
    if "trees" in facts:
        lines.append([message("label-trees"), facts["trees"]])
    if "bert_rows" in facts:
        lines.append([message("label-ngrams"), _ngrams(facts["bert_rows"], facts["split"]["train"])])
    if facts.get("head") and facts["rung"] != "head":
        lines.append([message("label-first-tried"), message("plan-head-tried", count=facts["head"]["rows"])])
    if "quality" in facts:
        lines.append([message("label-recipe"), _recipe(facts)])
    if "recipe" in facts and not facts["recipe"]["steps"]:
        time = message("plan-time-uncached", time=duration(facts["estimated_seconds"]))
        lines += [[message("label-device"), facts["device"]], [message("label-time"), time]]
    elif "recipe" in facts:
        lines += schedule_lines(facts)
    return translate_cells(lines)


def plan(facts: Facts) -> str:
    columns = [translate("label-columns"), *aligned(column_rows(facts))]
    return "\n".join([*columns, *_checks(facts), translate("label-plan"), *aligned(plan_rows(facts))])


def plan_changes(before: Sequence[list[str]], after: Sequence[list[str]]) -> str:
    """Return the rows of a plan that are new since its first stage."""
    return "\n".join([translate("label-plan-changes"), *aligned(row for row in after if row not in before)])


def baseline_scores(facts: Facts) -> dict[str, Facts]:
    """Return the metrics of each baseline, by its label in a table of scores."""
    baselines = facts.get("baselines", {}).values()
    return {translate("scores-baseline", description=say(one["description"])): one["metrics"] for one in baselines}


def score_lines(rows: Mapping[str, Facts]) -> list[str]:
    names = list(next(iter(rows.values())))
    body = [[label, *(number(row[name]) if name in row else "-" for name in names)] for label, row in rows.items()]
    return aligned([["", *names], *body], numbers_from=1)


def class_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of scores by class, label or entity type, or None if there is none."""
    if "types" in facts:
        return _scores_of_each(facts["types"], translate("by-type"), "entities")
    return _scores_of_each(facts.get("classes"), translate("by-class"), "rows")


def parent_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    return _scores_of_each(facts.get("parents"), translate("by-parent"), "rows")


def _scores_of_each(classes: Facts | None, title: str, unit: str) -> tuple[str, list[list[str]]] | None:
    if not classes:
        return None
    shown = list(classes)
    if len(shown) > _MAX_CLASS_ROWS:
        title = translate("by-largest-classes", count=_MAX_CLASS_ROWS, total=len(shown))
        shown = sorted(shown, key=lambda name: -classes[name][unit])[:_MAX_CLASS_ROWS]
    scores = [name for name in classes[shown[0]] if name != unit]
    body = [[name, *(f"{classes[name][s]:.4f}" for s in scores), f"{classes[name][unit]:,}"] for name in shown]
    return title, [["", *(say(lookup("class-score", name)) for name in [*scores, unit])], *body]


def titled(table: tuple[str, list[list[str]]] | None) -> list[str]:
    return [table[0], *aligned(table[1], numbers_from=1)] if table else []


def effort_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of scores and speeds by `--effort`, or None if there is none."""
    if "efforts" not in facts:
        return None
    metric = facts["headline"]
    rows = [["", metric, translate("efforts-bert-share"), translate("efforts-speed")]]
    for name, one in facts["efforts"].items():
        speed = format(float(format(one["rows_per_second"], ".2g")), ",.10g")
        rows.append([say(lookup("effort", name)), number(one["metrics"][metric]), f"{one['bert_share']:.0%}", speed])
    rows.append([translate("efforts-bert-alone"), number(facts["bert_metrics"][metric]), "", ""])
    return translate("efforts-title"), rows


def part_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of a blend's parts, or None if the model is no blend."""
    if "parts" not in facts:
        return None
    metric = facts["headline"]
    each = [
        (say(lookup("part", name)), one["metrics"].get(metric), one["weight"]) for name, one in facts["parts"].items()
    ]
    body = [[name, "-" if score is None else number(score), f"{weight:.0%}"] for name, score, weight in each]
    return translate("parts-title"), [["", metric, translate("parts-weight")], *body]


def _signatures(facts: Facts) -> list[str]:
    if "signatures" not in facts:
        return []
    kind = next((name for name in ("zh", "char") if f"|tok:{name}|" in facts["signatures"]["bleu"]), None)
    title = lookup("signatures", kind) if kind else message("bleu-signatures")
    return [say(title), *aligned(facts["signatures"].items())]


def training_outcome(facts: Facts) -> Message:
    id = "training-outcome-stopped" if facts["last_step"] < facts["recipe"]["steps"] else "training-outcome"
    return message(id, best=facts["best_step"], last=facts["last_step"], time=duration(facts["training_seconds"]))


def constant_rule(facts: Facts, baseline: str) -> Message | None:
    """Return the description of a constant baseline that does not give the commonest class, as under `--cost`."""
    description = facts.get("baselines", {}).get(baseline, {}).get("description")
    return description if getattr(description, "id", None) == "baseline-always" else None


def shortfall(facts: Facts) -> Message:
    """Return the warning that the model did not beat some baselines, with advice on what to try."""
    names = [name.replace("linear", "n-gram") if facts.get("language") else name for name in facts["not_beaten"]]
    baselines = listed_with_and([constant_rule(facts, name) or lookup("baseline-name", name) for name in names])
    more = lookup("more-data", TASKS[facts["task"]].more_data)
    if "few_labels" in facts:
        return message("shortfall-few-labels", baselines=baselines, metric=metric_name(facts["headline"]))
    longer = message("try-best-quality" if _drops_or_freezes_layers(facts) else "try-longer-training")
    return message(
        "shortfall-baselines", baselines=baselines, metric=metric_name(facts["headline"]), more=more, longer=longer
    )


def scored_rows(facts: Facts) -> Message:
    parts = [message("count-rows", count=validation_rows(facts))]
    parts += [message("scores-among", count=facts["candidates"])] if "candidates" in facts else []
    parts += [message("scores-folds", count=folds)] if (folds := facts.get("folds")) else []
    parts += [lookup("validation-note", note)] if (note := TASKS[facts["task"]].validation_note) else []
    # The stored key `scouts` counts the ensemble members that did not train on the validation rows.
    members = None if "on_training_rows" in facts else facts.get("scouts")
    id = "scores-members-and-trees" if facts.get("parts", {}).get("trees", {}).get("weight") else "scores-members"
    parts += [message(id, count=members)] if members else []
    return joined("join-comma", parts)


def _few_label_notes(facts: Facts) -> list[str]:
    """Return the score's interval, and the sources that cross-validation found harmful."""
    lines, few, used = [], facts["few_labels"], facts["learnt_from"]
    if interval := facts.get("interval"):
        lines.append(
            translate(
                "scores-interval",
                metric=metric_name(facts["headline"]),
                low=number(interval[0]),
                high=number(interval[1]),
            )
        )
    lines += [translate("probe-without-names")] * bool(few["names"] and not used["names"])
    return lines + [translate("probe-without-unlabelled")] * bool(few["unlabelled"] and not used["unlabelled"])


def cross_validation_lines(facts: Facts) -> list[str]:
    if not (folds := facts.get("cross_validation")):
        return []
    mean, spread = number(folds["metrics"][folds["metric"]]), number(folds["std"])
    return [
        translate(
            "scores-cross-validated",
            count=folds["folds"],
            metric=metric_name(folds["metric"]),
            mean=mean,
            spread=spread,
        )
    ]


def no_match_lines(facts: Facts) -> list[str]:
    if not (own := facts.get("no_match")):
        return []
    return [translate("scores-no-match", value=own["threshold"], accepted=own["accepted"], rejected=own["rejected"])]


def summary(facts: Facts) -> str:
    if not facts["metrics"]:
        return "\n".join([translate("no-measured-score"), *(_few_label_notes(facts) if "few_labels" in facts else [])])
    lines, is_few = [say(shortfall(facts))] if facts["not_beaten"] else [], "few_labels" in facts
    solved = message("solved-in", time=duration(facts["training_seconds"]))
    outcome = training_outcome(facts) if facts.get("last_step") else solved
    id = "scores-on-seen-rows" if facts.get("on_training_rows") else "scores-validation"
    lines.append(translate(id, rows=scored_rows(facts), outcome=outcome))
    lines += score_lines({translate("scores-model"): facts["metrics"], **baseline_scores(facts)})
    lines += _few_label_notes(facts) if is_few else []
    lines += cross_validation_lines(facts) + no_match_lines(facts)
    tables = [line for table in (part_table, effort_table, parent_table, class_table) for line in titled(table(facts))]
    return "\n".join(lines + tables + _signatures(facts))


def decile_table(facts: Facts) -> tuple[str, list[list[str]]] | None:
    """Return the title and the rows of the table of precision and lift by decile, or None if there is none."""
    if "deciles" not in facts:
        return None
    header = ["", *(say(lookup("decile", name)) for name in ("rows", "precision", "lift", "recall"))]
    body = [
        [str(place), f"{one['rows']:,}", f"{one['precision']:.1%}", f"{one['lift']:.2f}", f"{one['recall']:.1%}"]
        for place, one in enumerate(facts["deciles"], 1)
    ]
    return translate("by-decile", name=facts["positive"]), [header, *body]


def training_scores(facts: Facts) -> str:
    """Show a score on training rows for what it is, below the validation score that says what to expect."""
    held_out, other = facts.get("validation_metrics"), facts.get("against")
    rows = {translate("scores-to-expect"): held_out} if held_out else {}
    rows[translate("scores-of-training-rows")] = facts["metrics"]
    lines = score_lines(rows | ({other["model"]: other["metrics"]} if other else {}))
    warning = translate("against-unknown", name=other["model"]) if other else translate("verdict-seen-rows")
    return "\n".join([warning, *lines, *_signatures(facts)])


def evaluation(facts: Facts, scored: Message | None = None) -> str:
    """`scored` says what was scored, if that is not rows."""
    if facts.get("on_training_rows"):
        return training_scores(facts)
    parts = [scored or message("count-rows", count=facts["rows"])]
    parts += [message("scores-among", count=facts["candidates"])] if "candidates" in facts else []
    parts += [message("scores-beam", beam=facts["beam"])] if "beam" in facts else []
    lines, other = [translate("scores-on", rows=joined("join-comma", parts))], facts.get("against")
    rivals = ({other["model"]: other["metrics"]} if other else {}) | baseline_scores(facts)
    lines += score_lines({translate("scores-model"): facts["metrics"], **rivals})
    if interval := facts.get("interval"):
        lines.append(
            translate(
                "scores-interval",
                metric=metric_name(facts["headline"]),
                low=number(interval[0]),
                high=number(interval[1]),
            )
        )
    lines += no_match_lines(facts)
    if facts.get("not_beaten"):
        best = say(facts["baselines"][facts["not_beaten"][-1]]["description"])
        lines.append(translate("verdict-behind", baseline=best))
    if other:
        margin = message("any-difference") if other["margin"] is None else number(other["margin"])
        name, metric, gap = other["model"], metric_name(facts["headline"]), number(abs(other["lead"]))
        lines.append(say(lookup("against", other["verdict"], name=name, metric=metric, gap=gap, margin=margin)))
    tables = (titled(table(facts)) for table in (parent_table, class_table, decile_table, precision_table))
    return "\n".join(
        [*lines, *(line for table in tables for line in table), *accepted_lines(facts), *_signatures(facts)]
    )


def drift(facts: Facts) -> str:
    moved = [(name, facts["columns"][name]) for name in facts["drifted"]]
    if not moved:
        return translate("drift-none", count=facts["rows"])
    rows = [[name, f"{one['distance']:.2f}", say(one["change"])] for name, one in moved]
    return "\n".join([translate("drift-found", count=len(moved), total=len(facts["columns"])), *aligned(rows)])


def comparison(facts: Facts) -> str:
    metric = facts["metric"]
    header = [lookup("result-column", name, metric=metric) for name in ("mean", "spread", "lowest", "highest", "steps")]
    rows = [["", *map(say, header)]]
    for one in facts["variants"]:
        values = (one["mean"], one["std"], min(one["scores"]), max(one["scores"]))
        rows.append([one["name"], *map(number, values), f"{one['steps']:,}"])
    for one in facts["baselines"].values():
        name = translate("scores-baseline", description=one["description"])
        rows.append([name, number(one["metrics"][metric]), "", "", "", ""])
    title = translate("result-compare-title", seeds=facts["seeds"], count=facts["rows"])
    lines = [title, *aligned(rows, numbers_from=1), say(facts["verdict"])]
    return "\n".join(lines + [translate("result-curves", path=facts["curves"])] * bool(facts["curves"]))


def export_lines(facts: Facts) -> list[str]:
    rows = message("count-rows", count=facts["rows"])
    id = (
        "int8-against-float" if "int8" in facts else "bundle-against-model" if "bundle" in facts else "hf-against-model"
    )
    title = translate(id, rows=rows)
    outcome = translate("int8-outcome", agreement=facts["agreement"], drop=facts["drop"], tolerance=facts["tolerance"])
    labels = {"original": translate("export-side-original"), "bundle": translate("export-side-bundle")}
    sides = {labels.get(name, name): side for name, side in facts.items() if isinstance(side, dict)}
    return [title, *score_lines(sides), outcome]


def bundle(facts: Facts) -> str:
    """Describe a bundle. One of format 6 or earlier does not say what its graph lacks."""
    lines: list[list[str]] = [
        [message("label-task"), facts["task"]],
        [message("label-network"), facts["network"]],
        [message("label-weights"), facts["precision"]],
        [message("label-size"), f"{facts['megabytes']:,.1f} MB"],
    ]
    if facts["difference"]:  # A bundle of n-grams alone has no network to check.
        lines.append([message("label-checked"), message("bundle-checked", difference=facts["difference"])])
    lines += [["" if place else message("label-changed"), one] for place, one in enumerate(facts.get("changes", []))]
    text = aligned(translate_cells(lines))
    if steps := facts.get("outside_graph"):
        text += [translate("graph-lacks"), *(f"  {say(step)}" for step in steps)]
    measured = facts.get("int8") or facts.get("max_size")
    return "\n".join(text + (export_lines(measured) if measured else []))


def inspection(facts: Facts) -> str:
    if "model" not in facts:
        return plan(facts)
    if "precision" in facts:
        return "\n".join([translate("bundle-origin", path=facts["model"], version=facts["addnorm"]), bundle(facts)])
    if "imported" in facts:
        lines = [
            [message("label-task"), facts["task"]],
            [message("label-predicts"), facts["predicts"]],
            [message("label-network"), facts["network"]],
        ]
        return "\n".join([translate("imported-origin", path=facts["model"]), *aligned(translate_cells(lines))])
    return trained_model(facts, plan(facts), summary(facts))


def trained_model(facts: Facts, *sections: str) -> str:
    """Put the sections between a model folder's origin and the command that repeats its run."""
    origin = translate("model-origin", path=facts["model"], version=facts["addnorm"], format=facts["format"])
    repeat = [translate("to-repeat"), f"  {facts['command']}"] if facts["command"] else []
    return "\n".join([origin, *sections, *repeat])


def _spans(spans: list[Facts]) -> list[str]:
    def cells(span: Facts) -> list[str]:
        place = f"{span['start']}-{span['end']}" if span["text"] else ""
        return [span["text"] or translate("result-no-answer"), span.get("type", ""), place, f"{span['confidence']:.4f}"]

    return aligned(map(cells, spans), numbers_from=2)


def _entities(entities: list[Facts]) -> list[str]:
    """List the entities in the order of the text, with each inner one indented under its outer one."""
    shown, outer_ends = list[Facts](), list[int]()
    for entity in sorted(entities, key=lambda one: (one["start"], -one["end"])):
        outer_ends = [end for end in outer_ends if end >= entity["end"]]
        branch = "  " * (len(outer_ends) - 1) + "└ " if outer_ends else ""
        shown.append({**entity, "text": branch + entity["text"]})
        outer_ends.append(entity["end"])
    return _spans(shown)


def _top_classes(record: Facts, most: int) -> list[str]:
    probabilities = {key.removeprefix("probability_"): p for key, p in record.items() if key.startswith("probability_")}
    top = sorted(probabilities.items(), key=lambda item: -item[1])[:most]
    return aligned([[name, f"{probability:.4f}"] for name, probability in top], numbers_from=1)


def prediction(record: Facts) -> str:
    """Format one prediction, with whatever `--coverage` and `--explain` have added."""
    lines = [_bare_prediction(record), *acceptance_lines(record)]
    if "lower" in record:
        lines.append(translate("result-interval", low=number(record["lower"]), high=number(record["upper"])))
    if "prediction_set" in record:
        classes = ", ".join(map(str, record["prediction_set"]))
        lines.append(translate("result-set", classes=classes or message("result-empty")))
    if "passage" in record:
        lines.append(translate("result-passage", text=record["passage"]))
    if "explanation" in record:
        amounts = [[one["input"], "+" * (one["amount"] > 0) + number(one["amount"])] for one in record["explanation"]]
        lines += [translate("result-explanation"), *aligned(amounts[:_MAX_CLASS_ROWS], numbers_from=1)]
    return "\n".join(lines)


def _bare_prediction(record: Facts) -> str:
    """Format one prediction, with its most probable classes, its spans or its n-best outputs."""
    value = record["prediction"]
    if "top_answers" in record:
        details, value = _spans(record["top_answers"]), value or message("result-no-answer")
    elif isinstance(value, list) and len(record) == 1:
        details, value = _entities(value), message("result-entities", count=len(value))
    elif isinstance(value, list):
        details, value = _top_classes(record, len(value) + 5), ", ".join(value) or message("result-no-label")
    elif "confidence" in record:
        first = translate("result-confident", value=value, confidence=record["confidence"])
        return "\n".join([first, *_top_classes(record, 5)])
    elif "prediction_2" in record:
        outputs = [name for name in record if name.startswith("prediction")]
        details = aligned([f"{record[name.replace('prediction', 'score')] or 0:.4f}", record[name]] for name in outputs)
    else:
        details, value = [], value if isinstance(value, str) else number(value)
    return "\n".join([translate("result-prediction", value=value), *details])
