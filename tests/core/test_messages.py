"""The message catalogues, their use in the source, and the ids that a model folder stores."""

import ast
import gettext
import io
import json
import re
import shutil
import string
from pathlib import Path

import jinja2
import pytest
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from conftest import RELEASED, untranslated
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.messages import CATALOGUES, LOCALES, Message, joined, message, say, using_language
from addnorm.core.messages.storage import message_ids, plain, with_messages
from addnorm.report.stored import embedded_findings
from addnorm.store.migrations import sentences

SOURCE = Path(addnorm.__file__).parent
TYPED_WORDS = {"cls", "exclusive", "inclusive", "learned", "mean", "sinusoidal", "torch"}


def catalogue(language, name):
    with (LOCALES / language / "LC_MESSAGES" / f"{name}.po").open("rb") as file:
        return read_po(file)


def templates(language):
    """Each id's templates: one, or one per plural form."""
    entries = [entry for name in CATALOGUES for entry in catalogue(language, name) if entry.id]
    assert len({entry.id for entry in entries}) == len(entries), "An id is in two catalogues."
    return {
        one.id[0] if one.pluralizable else one.id: one.string if one.pluralizable else [one.string] for one in entries
    }


def placeholders(forms):
    return {name for form in forms for _, name, _, _ in string.Formatter().parse(form) if name}


ENGLISH, CHINESE = templates("en"), templates("zh")


def test_every_message_has_chinese_with_the_same_arguments():
    assert [id for id in ENGLISH if not all(CHINESE.get(id, [""]))] == []
    assert set(CHINESE) == set(ENGLISH)
    assert [id for id in ENGLISH if placeholders(CHINESE[id]) != placeholders(ENGLISH[id])] == []


def test_no_english_sentence_is_left_as_its_own_chinese():
    words = {id: re.findall("[A-Za-z]{2,}", re.sub(r"\{.*?\}", "", forms[0])) for id, forms in CHINESE.items()}
    assert [id for id in CHINESE if len(words[id]) > 2 and not re.search("[\u4e00-\u9fff]", CHINESE[id][0])] == []


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("name", CATALOGUES)
def test_the_compiled_catalogue_is_up_to_date(language, name):
    write_mo(compiled := io.BytesIO(), catalogue(language, name))
    stored = (LOCALES / language / "LC_MESSAGES" / f"{name}.mo").read_bytes()
    read = [gettext.GNUTranslations(io.BytesIO(data))._catalog for data in (stored, compiled.getvalue())]
    assert read[0] | {"": ""} == read[1] | {"": ""}, "Run `make messages`."  # The entry "" is the dated header.


def choices(node, function):
    """The strings that an expression can stand for: a literal, a conditional, or a variable assigned one of those."""
    match node:
        case ast.Constant(value=str() as text):
            return [text]
        case ast.IfExp():
            return choices(node.body, function) + choices(node.orelse, function)
        case ast.Name(id=name):
            assignments = [one for one in ast.walk(function) if isinstance(one, ast.Assign)]
            values = [one.value for one in assignments if ast.unparse(one.targets[0]) == name]
            return [text for value in values for text in choices(value, function)]
    return []


def calls_in(scope):
    """Yield each call below a node, with the outermost function that holds it, or else its statement."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.ClassDef):
            yield from calls_in(node)
        else:
            yield from ((call, node) for call in ast.walk(node) if isinstance(call, ast.Call))


TREES = {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in sorted(SOURCE.rglob("*.py"))}
CALLS = [
    (f"{path}:{call.lineno}", call.func.id, call, scope)
    for path, tree in TREES.items()
    if path.parent.name != "messages"
    for call, scope in calls_in(tree)
    if isinstance(call.func, ast.Name)
]
MAKERS = ("message", "translate", "lookup", "joined")


def python_calls():
    """Yield the place, the possible ids and the argument names of each call that makes a message."""
    for place, name, call, scope in (one for one in CALLS if one[1] in MAKERS):
        ids = choices(call.args[0], scope)
        if name == "lookup":
            ids = [id for id in ENGLISH for prefix in ids if id.startswith(f"{prefix}-")]
        yield place, ids, {"first", "second"} if name == "joined" else {one.arg for one in call.keywords}


def template_calls():
    for path in SOURCE.rglob("*.html"):
        for call in jinja2.Environment().parse(path.read_text(encoding="utf-8")).find_all(jinja2.nodes.Call):
            if getattr(call.node, "name", "") == "translate":
                first = call.args[0]
                ids = [first.expr1, first.expr2] if isinstance(first, jinja2.nodes.CondExpr) else [first]
                yield f"{path.name}:{call.lineno}", [one.value for one in ids], {one.key for one in call.kwargs}


def test_the_source_uses_every_message_and_gives_each_its_arguments():
    calls = [*python_calls(), *template_calls()]
    assert [place for place, ids, _ in calls if not ids] == []
    assert {id for _, ids, _ in calls for id in ids} == set(ENGLISH)
    assert [(place, id) for place, ids, given in calls for id in ids if placeholders(ENGLISH[id]) - given] == []


def error_classes():
    """The names of the exceptions whose text a user reads."""
    classes = [node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    found = {"AddnormError", "ProcessLost", "DamagedFile"}
    while more := {one.name for one in classes if found & set(map(ast.unparse, one.bases))} - found:
        found |= more
    return found


def written_text(node, scope, seen=()):
    """The text that the source itself puts into an expression's value, through variables and string operations."""
    match node:
        case ast.Constant(value=str() as text):
            return [text]
        case ast.Name(id=name) if name not in seen:
            assignments = [one for one in ast.walk(scope) if isinstance(one, ast.Assign)]
            values = [one.value for one in assignments if ast.unparse(one.targets[0]) == name]
            return [text for value in values for text in written_text(value, scope, (*seen, name))]
        case ast.JoinedStr(values=parts) | ast.BoolOp(values=parts):
            pass
        case ast.FormattedValue(value=part) | ast.Call(func=ast.Attribute(value=part, attr="join" | "format")):
            parts = [part]
        case ast.IfExp(body=first, orelse=second) | ast.BinOp(left=first, right=second):
            parts = [first, second]
        case ast.Call(func=ast.Name(id="Message"), args=[part]):  # Without an id, it is never translated.
            parts = [part]
        case _:
            return []
    return [text for part in parts for text in written_text(part, scope, seen)]


def english_words(text):
    """The words of a text that are not typed as they are, as flags, settings, values and the names of files are."""
    words = re.findall(r"(?<![^\s(])[A-Za-z][a-z]+(?![^\s),;:.]|\.\w)", text)
    return [word for word in words if word not in TYPED_WORDS]


def test_no_error_is_built_from_text_in_the_source():
    errors = error_classes()
    assert {"ConfigError", "CellError", "WriteError"} < errors
    raised = [one for one in CALLS if one[1] in errors or (one[1] == "ValueError" and one[0].startswith("core"))]
    found = [place for place, _, call, scope in raised if any(written_text(one, scope) for one in call.args)]
    assert found == [], "Give each error a message(...), with its English and its Chinese in a catalogue."


def test_no_english_enters_a_message_through_an_argument():
    found = [
        (place, words)
        for place, name, call, scope in CALLS
        if name in MAKERS
        for argument in call.keywords
        if (words := english_words(" ".join(written_text(argument.value, scope))))
    ]
    assert found == [], "Make the argument a message(...) too. If users type the word as it is, add it to TYPED_WORDS."


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ('f"{count} rows"', ["rows"]),
        ('" and ".join(names)', ["and"]),
        ('name + (" is empty" if empty else "")', ["is", "empty"]),
        ('Message("No rows.")', ["No", "rows"]),
        ('f"--max-length {n}, day_first=true, model.json"', []),
        ('message("count-rows", count=2)', []),
    ],
)
def test_the_search_for_english_tells_words_from_names(code, words):
    node = ast.parse(code, mode="eval").body
    assert english_words(" ".join(written_text(node, node))) == words


@pytest.mark.parametrize(("count", "english"), [(1, "1 row"), (0, "0 rows"), (1234, "1,234 rows")])
def test_the_count_picks_the_plural_form(count, english):
    with using_language("zh"):
        assert (message("count-rows", count=count), say(message("count-rows", count=count))) == (
            english,
            f"{count:,} 行",
        )


@given(st.text() | st.sampled_from(["{first}", "at random", "3 rows", "{0.__class__}", "%s"]))
def test_a_users_words_are_neither_translated_nor_formatted(words):
    with using_language("zh"):
        assert say(message("with-remark", text=words, remark=message("count-rows", count=2))) == f"{words}（2 行）"


counts = st.builds(lambda count: message("count-rows", count=count), st.integers(0, 10**6))
messages = st.recursive(
    counts, lambda inner: st.lists(inner, min_size=2).map(lambda parts: joined("join-comma", parts))
)
keys = st.sampled_from(["id", "arguments", "messages", "0", "count", "first"])


def json_values(*leaves):
    leaf = st.one_of(st.none(), st.integers(), st.floats(allow_nan=False), st.text(max_size=5), *leaves)
    return st.recursive(leaf, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=8)


def in_chinese(value):
    if isinstance(value, dict | list):
        return [in_chinese(part) for part in (value.values() if isinstance(value, dict) else value)]
    with using_language("zh"):
        return say(value) if isinstance(value, Message) else value


@given(json_values(messages))
def test_stored_messages_come_back_in_both_languages(value):
    restored = with_messages(*json.loads(json.dumps([plain(value), message_ids(value)])))
    assert restored == value and in_chinese(restored) == in_chinese(value)


@given(st.sampled_from([*ENGLISH, "dropped-later", ""]), st.dictionaries(keys, json_values()), json_values())
def test_a_garbled_stored_id_never_changes_the_english_or_raises(id, arguments, nested):
    restored = with_messages("3 rows", {"id": id, "arguments": arguments, "messages": nested})
    assert restored == "3 rows" and isinstance(in_chinese(restored), str)


def test_a_folder_whose_message_id_was_dropped_shows_that_message_in_english(run, homes_model, tmp_path):
    manifest = shutil.copytree(homes_model, tmp_path / "m") / "model.json"
    assert "随机抽取" in run("inspect", "m", "--lang", "zh").stdout
    manifest.write_text(manifest.read_text("utf-8").replace('"split-random"', '"dropped-later"'), "utf-8")
    assert "（at random）" in run("inspect", "m", "--lang", "zh").stdout


def test_a_models_summary_holds_plain_strings(homes_model):
    assert type(addnorm.load(homes_model).summary["held_out"]) is str


def test_each_old_pattern_keeps_every_part_of_its_english():
    for _, pattern, chinese in sentences._phrases():
        assert set(re.compile(pattern).groupindex) == set(re.findall(r"\{(\w)\}", chinese)), chinese


def test_the_old_patterns_cope_with_brackets_in_a_name_and_give_up_on_a_long_unknown_note():
    assert sentences.in_chinese("the latest by 'day (UTC)'") == "按 'day (UTC)' 取最新的行"
    assert sentences.in_chinese("zz " + "a, b and c; " * 30) is None


@pytest.mark.parametrize(
    "manifest", sorted(RELEASED.glob("*/*/model.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_released_folder_is_described_in_chinese(run, manifest):
    assert run("report", manifest.parent, "--lang", "zh", "--out", "r.html").exit_code == 0
    assert "本模型" in run("inspect", manifest.parent, "--lang", "zh").stdout
    assert untranslated([addnorm.load(manifest.parent).facts, embedded_findings(manifest.parent / "report.html")]) == []
