"""Tiny random checkpoints of each encoder family, written by transformers, with small tokenizers of the right kind."""

import json
import string

import tokenizers
import torch
import transformers
from conftest import BAD, FILLER, GOOD, VOCAB
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

_SHAPE = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 40}
_ROBERTA = {**_SHAPE, "max_position_embeddings": 130, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_ENDS = {"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
_ERNIE = {"use_task_id": True, "type_vocab_size": 4, "hidden_act": "relu"}
_MODERN = {"local_attention": 6, "global_attn_every_n_layers": 2, "local_rope_theta": 50.0, "global_rope_theta": 900.0}
CONFIGS = {
    "bert": {**_SHAPE, "max_position_embeddings": 128},
    "ernie": {**_SHAPE, "max_position_embeddings": 128, **_ERNIE},
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": {"dim": 24, "n_layers": 3, "n_heads": 4, "hidden_dim": 40, "max_position_embeddings": 128},
    "modernbert": {**_SHAPE, "max_position_embeddings": 128, "classifier_pooling": "mean", **_MODERN, **_ENDS},
}
FAMILIES = list(CONFIGS)
_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_ROLES = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
_MASK = AddedToken("<mask>", lstrip=True, special=True)
_SAMPLE = ["the food is good, the soup (cold).", "今天的饭菜送到了", "我们吃很好", "很好 很差"] * 5


def _template(between):
    pair, ends = f"<s> $A {between} $B </s>", [("<s>", 0), ("</s>", 2)]
    return processors.TemplateProcessing(single="<s> $A </s>", pair=pair, special_tokens=ends)


def byte_level_bpe(trims_offsets=True):
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=330, special_tokens=_SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(_SAMPLE, trainer)
    backend.add_special_tokens([_MASK])
    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    backend.post_processor = roberta if trims_offsets else _template("</s>")
    return backend


def sentencepiece():
    """Pieces such as 很好 straddle the ends of the entities of `make_entities`."""
    pairs = [a + b for a in FILLER[:8] for b in GOOD + BAD]
    pieces = ["▁", "▁the", "▁food", "很好", *pairs, *GOOD, *BAD, *FILLER, *string.ascii_letters, *",.()😡"]
    backend = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in _SPECIALS + pieces], unk_id=3))
    backend.normalizer, backend.decoder = normalizers.NFKC(), decoders.Metaspace()
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.add_special_tokens([*_SPECIALS, _MASK])
    backend.post_processor = _template("</s> </s>")
    return backend


def save_encoder(folder, family, kind=transformers.AutoModelForMaskedLM, **changes):
    folder.mkdir(exist_ok=True)
    if family in ("bert", "ernie", "distilbert"):
        (folder / "vocab.txt").write_text("\n".join(VOCAB) + "\n", encoding="utf-8")
        size, settings = len(VOCAB), {"do_lower_case": True}
    else:
        backend = sentencepiece() if family == "xlm-roberta" else byte_level_bpe(trims_offsets=family == "roberta")
        backend.enable_padding(length=40)  # Many real files hold such settings, which callers must turn off.
        backend.enable_truncation(8)
        backend.save(str(folder / "tokenizer.json"))
        size, settings = backend.get_vocab_size(), {"tokenizer_class": "PreTrainedTokenizerFast", **_ROLES}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    torch.manual_seed(0)
    network = kind.from_config(transformers.AutoConfig.for_model(family, vocab_size=size, **CONFIGS[family] | changes))
    with torch.no_grad():
        for (
            name,
            parameter,
        ) in network.named_parameters():  # Constants would hide a mix-up, and so would flat attention.
            parameter.add_((0.2 if "Wqkv" in name else 0.05) * torch.randn_like(parameter))
    network.save_pretrained(folder)
    return folder


def as_sentence_encoder(folder, pooling, *more_modules, max_length=20):
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [
        {"path": f"{place}_{kind}" if place else "", "type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": max_length}))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return folder
