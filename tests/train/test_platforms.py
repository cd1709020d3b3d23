"""GPUs, Windows and a hub that is out of reach, each by a stand-in."""

import json
import shutil
import tempfile

import huggingface_hub
import pytest
import torch
import transformers
from conftest import ctrl_c_at, make_homes, said
from torch._subclasses import FakeTensorMode

import addnorm
from addnorm import AddnormError
from addnorm.cli import main
from addnorm.nn import attention
from addnorm.store.bases import open_base
from addnorm.train.hardware import choose_device, training_scope


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_gpu_that_is_counted_but_unusable_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type != "cuda"
    with pytest.raises(AddnormError, match="finds no cuda"):
        choose_device("cuda")


def test_mps_is_used_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]


def test_attention_dropout_off_cuda_never_reaches_the_fused_kernel(monkeypatch):
    monkeypatch.setattr(attention.F, "scaled_dot_product_attention", raising(NotImplementedError("no dropout")))
    x, mask = torch.ones(1, 2, 3, 4, device="meta"), torch.ones(1, 1, 1, 3, dtype=torch.bool, device="meta")
    assert attention.attend_padded(x, x, x, mask, 0.1).shape == x.shape


def test_attention_on_cuda_runs_without_cudnn(monkeypatch):
    monkeypatch.setattr(
        attention.F, "scaled_dot_product_attention", lambda *_, **__: torch.backends.cuda.cudnn_sdp_enabled()
    )
    with FakeTensorMode():
        x = torch.empty(1, 2, 3, 4, device="cuda")
    assert attention.attend_padded(x, x, x, x) is False
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_lack_of_memory_while_opening_a_model_is_named(monkeypatch, homes_model):
    monkeypatch.setattr("addnorm.store.saved.load_file", raising(torch.OutOfMemoryError("CUDA out of memory.")))
    with pytest.raises(AddnormError, match=r"Memory ran out .* while opening"):
        addnorm.load(homes_model)


def test_lack_of_memory_on_resuming_keeps_the_run(monkeypatch, tmp_path):
    arguments = {"data": make_homes(60), "target": "price", "out": tmp_path / "m", "steps": 6, "verbose": False}
    with ctrl_c_at(3):
        addnorm.fit(**arguments)
    with monkeypatch.context() as patch, pytest.raises(AddnormError, match="checkpoint is intact") as caught:
        patch.setattr("addnorm.train.state.State.load", raising(torch.OutOfMemoryError("CUDA out of memory.")))
        addnorm.fit(**arguments, resume=True)
    assert "--overwrite" not in str(caught.value)
    assert addnorm.fit(**arguments, resume=True).task == "regress"


def test_an_illegal_memory_access_is_not_lack_of_memory():
    with pytest.raises(RuntimeError, match="illegal"), training_scope(torch.device("cpu")):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_a_cached_base_opens_without_its_optional_files_only_if_asked(monkeypatch, tmp_path, tiny_bert, notices):
    cached, vocab = shutil.copytree(tiny_bert, tmp_path / "cached"), open_base(str(tiny_bert)).tokenizer.vocab
    for file in cached.glob("*token*"):
        file.unlink()
    (cached / "vocab.txt").write_text("\n".join(sorted(vocab, key=vocab.get)), encoding="utf-8")
    offline = raising(huggingface_hub.errors.LocalEntryNotFoundError("offline"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(
        huggingface_hub,
        "try_to_load_from_cache",
        lambda _, file: str(cached / file) if (cached / file).exists() else None,
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(AddnormError, match=r"may have a tokenizer_config\.json.*HF_HUB_OFFLINE=1"):
        open_base("owner/bert")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert open_base("owner/bert").tokenizer.vocab == vocab
    assert said(notices, "tokenizer_config.json", "out of reach")
    (cached / "vocab.txt").unlink()
    with pytest.raises(AddnormError, match="could not be downloaded"):
        open_base("owner/bert")


def test_the_output_folder_is_checked_without_tempfile(monkeypatch, tmp_path, homes_model):
    monkeypatch.setattr(tempfile, "TemporaryFile", raising(TimeoutError("Windows would loop here")))
    addnorm.load(homes_model).save(tmp_path / "m")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_windows_arguments_are_not_expanded_but_a_corpus_pattern_is(monkeypatch, tmp_path):
    monkeypatch.setattr(main, "app", lambda **options: given.update(options))
    given = {}
    main.main()
    assert given["windows_expand_args"] is False
    for name in ("a.txt", "b.txt", "c.md"):
        (tmp_path / name).write_text("\n\n".join(f"{name} 第{n}句。又是一句。" for n in range(30)), encoding="utf-8")
    listed = addnorm.inspect([tmp_path / "a.txt", tmp_path / "b.txt"])
    assert addnorm.inspect(tmp_path / "*.txt")["documents"] == listed["documents"] == 60


@pytest.mark.parametrize("file", ["tokenizer_config.json", "special_tokens_map.json"])
def test_a_configured_mask_token_is_used_saved_and_exported(tmp_path, tiny_bert, file):
    renamed, vocab = shutil.copytree(tiny_bert, tmp_path / "renamed"), open_base(str(tiny_bert)).tokenizer.vocab
    for old in renamed.glob("*token*"):
        old.unlink()
    (renamed / "vocab.txt").write_text("\n".join(sorted(vocab, key=vocab.get)).replace("[MASK]", "<gap>"), "utf-8")
    (renamed / file).write_text(json.dumps({"mask_token": "<gap>"}))
    addnorm.load(renamed).save(tmp_path / "saved")
    model, expected = addnorm.load(tmp_path / "saved"), addnorm.load(tiny_bert).fill("这[MASK]店", top=1)
    for text in ("这[MASK]店", "这<gap>店"):
        assert model.fill(text, top=1)[0][0]["probability"] == pytest.approx(expected[0][0]["probability"])
    model.export(tmp_path / "hf", format="hf")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert theirs("<gap>")["input_ids"][1] == theirs.mask_token_id == vocab["[MASK]"]
