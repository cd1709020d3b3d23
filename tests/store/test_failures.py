"""Full disks, damaged caches, altered weights and killed writers."""

import errno
import gc
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import huggingface_hub
import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import (
    RELEASED,
    as_results,
    ctrl_c_at,
    make_documents,
    make_homes,
    make_reviews,
    problem_of,
    said,
    write_corpus,
)
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core import files
from addnorm.data.corpus import token_cache
from addnorm.data.io.write import SUFFIXES, write_array, write_table
from addnorm.methods.probe import embedding_cache
from addnorm.store import folder
from addnorm.store.repository import Repository

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
FORMAT_6 = RELEASED / "format-6"


@contextmanager
def files_of_at_most(size):
    """Make the system refuse writes, as on a full disk. Python ignores the signal that comes with the refusal."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # An import would leave a cut-off .pyc file.
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def contents(place):
    return {path: path.is_file() and path.read_bytes() for path in place.rglob("*")}


def flip(file, place=-2):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


def is_one_line(result, *parts):
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error:")]
    return result.exit_code == 2 and len(errors) == 1 and all(part in errors[0] for part in parts)


class TestAFullDisk:
    @pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
    @pytest.mark.parametrize("share", [0, 0.5, 0.999])
    def test_a_table_names_the_cause_and_the_earlier_file_stays(self, tmp_path, suffix, share):
        def write():
            if suffix == ".npy":
                return write_array(np.ones((300, 4), np.float32), out)
            return write_table(as_results(make_homes(300)), out)

        out = tmp_path / f"out{suffix}"
        write()
        before = contents(tmp_path)
        expected = rf"out\{suffix} cannot be written \(File too large\)\. Raise the limit"
        with files_of_at_most(int(share * len(before[out]))):
            with pytest.raises(AddnormError, match=expected):
                write()
            gc.collect(1)
        assert contents(tmp_path) == before

    def test_a_workbook_that_fails_as_it_is_packed_leaves_no_file_open(self, tmp_path, monkeypatch):
        monkeypatch.setattr("zipfile.ZipFile.write", no_space)
        monkeypatch.setattr("zipfile.ZipFile._write_end_record", no_space)
        with pytest.raises(AddnormError, match="No space left"):
            write_table(as_results(make_homes(3)), tmp_path / "out.xlsx")
        gc.collect()
        assert not contents(tmp_path)

    @pytest.mark.parametrize(
        "words",
        [
            "predict MODEL a.csv --out out.xlsx",
            "embed MODEL a.csv --out out.npy",
            "report MODEL --out out.html",
            "attention MODEL --text 好 --out out.html",
            "export MODEL --format hf --force --data a.csv --out out",
            "fit homes.csv --target price --steps 2 --out out",
            "demo --out out",
        ],
        ids=lambda words: words.split()[0],
    )
    def test_a_command_gives_one_line(self, run, reviews_model, tmp_path, monkeypatch, words):
        make_reviews(30, seed=5).write_csv("a.csv")
        make_homes(40).write_csv("homes.csv")
        monkeypatch.setattr(os, "fsync", no_space)
        result = run(*[reviews_model if word == "MODEL" else word for word in words.split()], "--json")
        assert is_one_line(result, "Error: out", "(No space left on device). Free some disk space"), result.stderr
        assert "No space" in json.loads(result.stdout)["error"] and "Excel" not in result.stderr
        assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"a.csv", "homes.csv"}

    @pytest.mark.parametrize("name", ["ensemble-classify", "bundle"])
    def test_a_model_or_a_bundle_that_does_not_fit_leaves_the_earlier_one(self, tmp_path, name):
        (model := addnorm.load(FORMAT_6 / name)).save(tmp_path / "m")
        before = contents(tmp_path)
        largest = max(len(content) for content in before.values() if content)
        with files_of_at_most(largest - 1), pytest.raises(AddnormError, match=r"m cannot be written \(File too large"):
            model.save(tmp_path / "m", overwrite=True)
        assert contents(tmp_path) == before

    def test_a_run_says_truly_what_is_kept(self, tmp_path, monkeypatch):
        arguments = {"data": make_homes(40), "target": "price", "out": tmp_path / "m", "steps": 4, "verbose": False}
        with ctrl_c_at(2):
            addnorm.fit(**arguments)
        before = (tmp_path / "m.checkpoint/state.safetensors").read_bytes()
        monkeypatch.setattr(os, "fsync", no_space)
        with pytest.raises(AddnormError, match=r"No space.*The last checkpoint is kept"):
            addnorm.fit(**arguments, resume=True)
        assert (tmp_path / "m.checkpoint/state.safetensors").read_bytes() == before

    def test_a_download_is_not_blamed_on_the_network(self, monkeypatch):
        def download(*_, **__):
            raise RuntimeError("Data processing error: I/O error: No space left on device (os error 28)")

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        with pytest.raises(AddnormError, match=r"\(No space left on device\)\. Free some disk space, or set HF_HOME"):
            Repository("owner/not-cached").first("config.json")

    def test_a_librarys_own_file_is_not_taken_for_a_damaged_model(self, run, homes_model, monkeypatch):
        monkeypatch.setattr("addnorm.store.saved.load_file", no_space)
        assert is_one_line(run("predict", homes_model, "--text", "1"), "No space left on device", "TMPDIR")

    @pytest.mark.parametrize(("words", "unbuffered"), [(["--help"], ""), (["predict", ".", "new.csv"], "1")])
    def test_the_standard_output_gives_one_line(self, tmp_path, words, unbuffered):
        program = "import resource as r, addnorm.cli.main as m; r.setrlimit(r.RLIMIT_FSIZE, (500, 500)); m.main()"
        with (tmp_path / "out").open("wb") as out:
            environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
            command = [sys.executable, "-B", "-c", program, *words]
            ended = subprocess.run(
                command, stdout=out, stderr=subprocess.PIPE, cwd=FORMAT_6 / "bundle-costs", env=environment
            )
        (line,) = (line for line in ended.stderr.decode().splitlines() if not line.startswith("Note:"))
        assert ended.returncode == 2 and line.startswith("Error: The standard output cannot be written (File too")

    @pytest.mark.parametrize(("name", "exists"), [("a.xlsx", True), ("a.xlsx", False), ("a.parquet", True)])
    def test_excel_is_blamed_only_for_a_spreadsheet_that_cannot_be_replaced(self, tmp_path, monkeypatch, name, exists):
        def refuse(*_):
            raise PermissionError(errno.EACCES, "Access is denied")

        if exists:
            (tmp_path / name).touch()
        monkeypatch.setattr(Path, "replace", refuse)
        with pytest.raises(AddnormError, match="Access is denied") as raised:
            write_table(as_results(make_homes(3)), tmp_path / name)
        assert ("Close it in Excel" in str(raised.value)) == (exists and name == "a.xlsx")

    def test_a_bug_while_writing_surfaces_as_itself(self, tmp_path):
        with pytest.raises(KeyError), files.atomic_write(tmp_path / "a"):
            raise KeyError("a bug")
        assert not contents(tmp_path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class TestTheTokenCache:
    @pytest.fixture
    def tokenise(self, tmp_path, cache):
        def tokenise():
            found = problem_of(path, corpus=True, whole_word=False).train.cache
            return found.totals, {name: found.mapped(name).tolist() for name in found.types}

        path = write_corpus(tmp_path / "a.txt", make_documents(10))
        return tokenise

    def test_any_damage_to_any_file_is_mended(self, tokenise, cache):
        clean, before = tokenise(), contents(cache)
        for file, content in before.items():
            for damaged in [b"", content[:-1], content[:-2] + bytes([content[-2] ^ 1, content[-1]])] if content else []:
                file.write_bytes(damaged)
                assert tokenise() == clean, file.name
        (index,) = cache.rglob("index.json")
        index.write_text(index.read_text().replace('"documents": 10', '"documents": 11'))
        assert tokenise() == clean and contents(cache) == before

    def test_without_space_a_corpus_stays_in_memory_unless_it_is_too_long(self, tokenise, cache, notices, monkeypatch):
        with files_of_at_most(100):
            held = tokenise()
            with monkeypatch.context() as patch, pytest.raises(AddnormError, match=r"token cache.*ADDNORM_CACHE"):
                patch.setattr(token_cache, "_MOST_IN_MEMORY", 10)
                tokenise()
        assert not any(contents(cache).values()) and said(notices, "token cache", "File too large", "in memory")
        assert held == tokenise()


class TestTheEmbeddingCache:
    VECTORS = {bytes([key] * 32): np.random.default_rng(key).bytes(96) for key in range(60)}  # noqa: RUF012

    @given(st.integers(0, 2**32), st.sampled_from(["cut", "one byte", "header", "zeros"]))
    def test_a_damaged_database_gives_no_wrong_vector_and_is_mended(self, seed, damage):
        with tempfile.TemporaryDirectory() as place, pytest.MonkeyPatch.context() as patch:
            patch.setenv("ADDNORM_CACHE", place)
            embedding_cache.write_vectors(self.VECTORS)
            content = bytearray((file := Path(place, "embeddings/vectors.sqlite")).read_bytes())
            at = np.random.default_rng(seed).integers(100 if damage == "header" else len(content))
            if damage == "cut":
                del content[at:]
            elif damage == "zeros":
                content[at : at + 500] = bytes(len(content[at : at + 500]))
            else:
                content[at] ^= 1 + seed % 255
            file.write_bytes(content)
            assert embedding_cache.read_vectors(list(self.VECTORS)).items() <= self.VECTORS.items()
            embedding_cache.write_vectors(self.VECTORS)
            assert embedding_cache.read_vectors(list(self.VECTORS)) == self.VECTORS

    def test_a_probe_is_the_same_from_damaged_vectors(self, tiny_bert, cache):
        def probabilities():
            model = addnorm.fit(make_reviews(24), "label", base=tiny_bert, ngrams=False, verbose=False)
            return model.predict(make_reviews(9, seed=1))["probability_好评"].to_list()

        clean = probabilities()
        with closing(sqlite3.connect(cache / "embeddings/vectors.sqlite")) as database, database:
            damages = ["zeroblob(length(vector))", "substr(vector, 9)", "x''", "NULL", "7", "CAST(vector AS TEXT) || 1"]
            for place, damage in enumerate(damages):
                assert database.execute(f"UPDATE vectors SET vector = {damage} WHERE rowid % 6 = {place}").rowcount
        assert probabilities() == pytest.approx(clean, abs=1e-5)

    def test_without_space_it_is_still_read(self, cache, notices):
        embedding_cache.write_vectors(self.VECTORS)
        with files_of_at_most(0):
            embedding_cache.write_vectors({b"new": b"vector"})
            found = embedding_cache.read_vectors(list(self.VECTORS))
        assert found == self.VECTORS and said(notices, "cannot be used") and not said(notices, "damaged")


class TestChecksums:
    @pytest.mark.parametrize("name", ["weights.safetensors", "ngrams.safetensors", "tokenizer.json"])
    def test_an_altered_model_is_refused_wherever_it_is_opened(self, reviews_model, tmp_path, name):
        flip((copy := shutil.copytree(reviews_model, tmp_path / "m")) / name)
        for opener in (addnorm.load, addnorm.inspect, lambda base: addnorm.fit(make_reviews(40), "label", base=base)):
            with pytest.raises(AddnormError, match=f"{name} is damaged.*checksum"):
                opener(copy)

    def test_weights_may_be_changed_on_purpose(self, homes_model, tmp_path):
        flip((copy := shutil.copytree(homes_model, tmp_path / "m")) / "weights.safetensors", -4)
        manifest = json.loads((copy / "model.json").read_bytes())
        del manifest["checksums"]["weights.safetensors"]
        (copy / "model.json").write_text(json.dumps(manifest))
        assert addnorm.load(copy).target == "price"

    def test_an_export_that_transformers_trains_and_saves_again_loads(self, pretrained, tmp_path):
        addnorm.load(pretrained).export(out := tmp_path / "hf", format="hf")
        before, theirs = addnorm.load(out).embed(["一丁"]), transformers.AutoModelForPreTraining.from_pretrained(out)
        torch.nn.init.normal_(theirs.bert.embeddings.word_embeddings.weight)
        theirs.save_pretrained(out)
        assert not np.allclose(addnorm.load(out).embed(["一丁"]), before)

    @pytest.mark.parametrize("name", ["plan.safetensors", "state.safetensors", "history"])
    def test_an_altered_checkpoint_is_refused(self, tmp_path, name):
        arguments = {"data": make_homes(40), "target": "price", "out": tmp_path / "m", "steps": 4, "verbose": False}
        with ctrl_c_at(2):
            addnorm.fit(**arguments)
        if name == "history":
            file = tmp_path / "m.checkpoint/state.safetensors"
            flip(file, file.read_bytes().index(b'step\\": ') + 8)
        else:
            flip(file := tmp_path / "m.checkpoint" / name)
        with pytest.raises(AddnormError, match=f"{file.name} is damaged.*checksum"):
            addnorm.fit(**arguments, resume=True)


@contextmanager
def paused_writer(tmp_path, program):
    """Yield a process that has come to `pause()` in `program`, and that goes on once its input is closed."""
    (tmp_path / "temporary").mkdir()
    start = "import sys; from pathlib import Path\ndef pause(*_): print(flush=True); sys.stdin.read()\n"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    with subprocess.Popen([sys.executable, "-c", start + program], env=environment, **options) as process:
        assert process.stdout.readline()
        yield process


def names(place):
    return {path.name for path in place.iterdir()} - {"temporary"}


class TestDrafts:
    WRITER = """
from addnorm.core.files import atomic_write
with atomic_write(Path("out.csv")) as draft:
    draft.write_text("theirs")
    pause()
"""

    def test_a_killed_workbook_leaves_its_rows_only_in_a_draft_that_the_next_run_removes(self, tmp_path):
        program = """
import numpy as np, polars as pl, zipfile
from addnorm.data.io import results
from addnorm.data.io import table
from addnorm.data.io import write
zipfile.ZipFile.write = pause
rows = table.Table("a.csv", pl.DataFrame({"name": ["a secret"] * 2000}), np.arange(2000))
write.write_table(results.Results(rows, []), Path("out.xlsx"))
"""
        with paused_writer(tmp_path, program) as process:
            process.kill()
        assert not contents(tmp_path / "temporary")
        assert any(b"a secret" in content for content in contents(tmp_path).values() if content)
        write_table(as_results(pl.DataFrame({"a": ["b"]})), tmp_path / "out.xlsx")
        assert names(tmp_path) == {"out.xlsx"}

    def test_a_terminated_writer_removes_its_own_draft(self, tmp_path):
        with paused_writer(tmp_path, self.WRITER) as process:
            process.terminate()
            assert process.wait() == 128 + signal.SIGTERM
        assert not names(tmp_path)

    def test_a_live_writer_keeps_its_draft_however_old(self, tmp_path):
        with paused_writer(tmp_path, self.WRITER) as process:
            os.utime(next(tmp_path.glob(".*")), (0, 0))
            files.write_text(tmp_path / "out.csv", "ours")
        assert (process.returncode, (tmp_path / "out.csv").read_text(), names(tmp_path)) == (0, "theirs", {"out.csv"})

    def test_only_an_old_draft_of_the_same_file_goes_without_a_lock(self, tmp_path):
        kept = {".out.csv.my-notes.draft", "out.csv.0123abcd.draft", ".other.csv.0123abcd.draft"}
        for name in (*kept, ".out.csv.0123abcd.draft"):
            (tmp_path / name).write_text("text")
            os.utime(tmp_path / name, (0, 0))
        (tmp_path / (young := ".out.csv.4567abcd.draft")).mkdir()
        files.write_text(tmp_path / "out.csv", "ours")
        assert names(tmp_path) == {*kept, young, "out.csv"}

    def test_a_file_system_without_locks_can_be_written(self, tmp_path, monkeypatch):
        def refuse(*_):
            raise OSError(errno.ENOLCK, "No locks available")

        monkeypatch.setattr("fcntl.flock", refuse)
        with files.atomic_write(tmp_path / "a") as draft:
            draft.write_text("first")
            files.write_text(tmp_path / "a", "second")
        assert contents(tmp_path) == {tmp_path / "a": b"first"}

    @pytest.mark.parametrize("renamings", [0, 1, 2])
    def test_a_folder_killed_at_any_renaming_loses_none_of_the_users_files(self, tmp_path, renamings):
        program = f"""
from addnorm.store.folder import writing_folder
rename, calls = Path.rename, iter(range(9))
Path.rename = lambda *paths: pause() if next(calls) == {renamings} else rename(*paths)
with writing_folder(Path("m"), ["model.json"]) as draft:
    (draft / "model.json").write_text("killed")
"""
        (out := tmp_path / "m").mkdir()
        for name in ("model.json", "notes.txt"):
            (out / name).write_text("old")
        with paused_writer(tmp_path, program) as process:
            process.kill()
        with folder.writing_folder(out, ["model.json"]) as draft:
            (draft / "model.json").write_text("new")
        assert names(tmp_path) == {"m"} and contents(out) == {out / "model.json": b"new", out / "notes.txt": b"old"}

    def test_a_run_that_was_killed_in_a_checkpoint_resumes(self, tmp_path):
        arguments = {"data": make_homes(40), "target": "price", "out": tmp_path / "m", "steps": 4, "verbose": False}
        with ctrl_c_at(2):
            addnorm.fit(**arguments)
        with paused_writer(tmp_path, self.WRITER.replace("out.csv", "m.checkpoint/state.safetensors")) as process:
            process.kill()
        assert addnorm.fit(**arguments, resume=True).summary["last_step"] == 4 and names(tmp_path) == {"m"}
