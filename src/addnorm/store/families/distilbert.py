"""The Hugging Face names of DistilBERT, where only a sequence classifier has a pooler."""

from addnorm.store.families.base import Family

DISTILBERT = Family(
    class_prefix="DistilBert",
    weight_prefix="distilbert.",
    settings={
        "vocab_size": "vocab_size",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "inner_width": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "max_positions": "max_position_embeddings",
    },
    supported={"activation": ("gelu", "relu")},
    implied={"segments": 0, "layers": 6},
    modules={
        "embeddings.tokens": ["embeddings.word_embeddings"],
        "embeddings.positions": ["embeddings.position_embeddings"],
        "embeddings.norm": ["embeddings.LayerNorm"],
    },
    layers="transformer.layer",
    layer_modules={
        "attention.qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
        "attention.out": ["attention.out_lin"],
        "after_attention.norm": ["sa_layer_norm"],
        "feed_forward.up": ["ffn.lin1"],
        "feed_forward.down": ["ffn.lin2"],
        "after_feed_forward.norm": ["output_layer_norm"],
    },
    heads={"mlm": "vocab_projector", "mlm.dense": "vocab_transform", "mlm.norm": "vocab_layer_norm"},
    classifier={"pooler": "pre_classifier", "head": "classifier"},
    decoder="vocab_projector",
)
