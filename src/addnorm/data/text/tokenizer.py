"""An encoder's tokenizer: texts to token ids in the model's own template, truncated to a maximum length."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from addnorm.core.errors import ConfigError, DataError, ModelError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import DamagedFile
from addnorm.data.text.offsets import Located, isolating_symbols, locate
from addnorm.data.text.token_batch import TensorTokenizer, TokenBatch, as_texts, strings

SPECIAL_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_CHUNK = 1024
_MASK_ROLE = "mask_token"
_WIDE = r"[\u3000-\u303f\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]"
_SPACE_IN_CHINESE = re.compile(rf"(?<={_WIDE}) | (?={_WIDE})")  # WordPiece decodes with a space after each character.

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Encoded:
    """Token id sequences, concatenated without padding. Sequence i is `flat[starts[i] : starts[i + 1]]`."""

    flat: Ids
    starts: NDArray[np.int64]
    first_lengths: NDArray[np.int64]  # Tokens in segment 0.
    full_lengths: NDArray[np.int64]  # Lengths before truncation.

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def ids(self, row: int) -> Ids:
        return self.flat[self.starts[row] : self.starts[row + 1]]

    def segments(self, row: int) -> Ids:
        return (np.arange(self.starts[row + 1] - self.starts[row]) >= self.first_lengths[row]).astype(np.int32)

    def with_prefix(self, prefix: Sequence[int]) -> "Encoded":
        """Return the sequences with these tokens just after each one's first."""
        count, rows = len(prefix), len(self.lengths)
        flat = np.insert(self.flat, np.repeat(self.starts[:-1] + 1, count), np.tile(np.array(prefix, np.int32), rows))
        return Encoded(flat, self.starts + count * np.arange(rows + 1), self.first_lengths + count, self.full_lengths)


def truncate_pair_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """Return how many tokens each text of a pair keeps out of `room`. The longer text is truncated first."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    return (longer, shorter) if first > second else (shorter, longer)


def _share_among(lengths: Sequence[int], room: int) -> Sequence[int]:
    """Divide `room` tokens equally among any number of texts. What a short text does not use goes to the others."""
    if len(lengths) == 2:
        return truncate_pair_lengths(lengths[0], lengths[1], room)
    kept = list(lengths)
    for done, place in enumerate(sorted(range(len(kept)), key=kept.__getitem__)):
        kept[place] = min(kept[place], room // (len(kept) - done))
        room -= kept[place]
    return kept


def _cut(ids: list[Any], room: int, truncate: str) -> list[Any]:
    if len(ids) <= room:
        return ids
    tail = room // 2 if truncate == "head_tail" else 0
    return ids[: room - tail] + ids[len(ids) - tail :]


def _post_processor(backend: tokenizers.Tokenizer, special: Mapping[str, str]) -> processors.PostProcessor:
    """Return BERT's template. tokenizer.json has no field for the mask token, so the template names an unusual one."""
    ids: dict[str, Any] = {role: backend.token_to_id(token) for role, token in special.items()}
    if special["mask"] == SPECIAL_TOKENS["mask"] or ids["mask"] is None:
        return processors.BertProcessing((special["sep"], ids["sep"]), (special["cls"], ids["cls"]))
    names = {"cls": "cls", "sep": "sep", "mask": _MASK_ROLE}
    tokens: Any = [{"id": name, "ids": [ids[role]], "tokens": [special[role]]} for role, name in names.items()]
    return processors.TemplateProcessing(single="cls $A sep", pair="cls $A sep $B:1 sep:1", special_tokens=tokens)


class Template(NamedTuple):
    """The special tokens around one text or a pair: `cls text sep`, or `cls first between second sep`."""

    cls_id: int
    sep_id: int
    between: tuple[int, ...]
    segment: int  # The segment id of the second text.
    between_first: int  # How many tokens of `between` still belong to segment 0.

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer) -> Self:
        """Read the template off an encoded pair, whichever kind of post-processor made it."""
        ends, pair = backend.encode("").ids, backend.encode("a 0 的", "a 0 的")
        sides = pair.sequence_ids
        if len(ends) != 2 or 1 not in sides or sides[1] != 0 or sides[-2] != 1 or [pair.ids[0], pair.ids[-1]] != ends:
            raise DamagedFile(message("tokenizer-ends"))
        middle = slice(1 + sides.count(0), sides.index(1))
        return cls(ends[0], ends[1], tuple(pair.ids[middle]), pair.type_ids[-1], pair.type_ids[middle].count(0))

    def specials(self, texts: int) -> int:
        """Return the number of special tokens in a sequence of this many texts."""
        return 2 + (texts - 1) * len(self.between)

    def join(self, parts: Sequence[Sequence[int]]) -> tuple[list[int], int]:
        """Return the sequence of these texts' tokens, and the number of its tokens in segment 0."""
        ids = [self.cls_id, *parts[0]]
        for part in parts[1:]:
            ids += [*self.between, *part]
        ids.append(self.sep_id)
        return ids, 1 + len(parts[0]) + self.between_first if self.segment and len(parts) > 1 else len(ids)


class Tokenizer(TensorTokenizer):
    """Any tokenizer.json of an encoder: WordPiece, byte-level BPE or SentencePiece. Instances are immutable."""

    def __init__(self, text: str) -> None:
        """Load the tokenizer from the content of a `tokenizer.json`, as `to_text` returns it."""
        try:
            self._backend = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises no narrower type.
            raise DamagedFile(message("tokenizer-unreadable", reason=error)) from None
        self._backend.no_padding()
        self._backend.no_truncation()
        self.is_wordpiece = isinstance(self._backend.model, models.WordPiece)
        unknown = self._backend.token_to_id(getattr(self._backend.model, "unk_token", None) or "")
        if self.is_wordpiece and unknown is None:
            raise DamagedFile(message("tokenizer-no-unk"))
        self.template = Template.of(self._backend)
        self.cls_id, self.sep_id = self.template.cls_id, self.template.sep_id
        self.unk_id: int | None = self._special_named("unk") if unknown is None else unknown
        named = json.loads(self._backend.post_processor.__getstate__()).get("special_tokens", {})
        self.mask_id: int | None = named.get(_MASK_ROLE, {}).get("ids", [self._special_named("mask")])[0]
        self.mask_token = SPECIAL_TOKENS["mask"] if self.mask_id is None else self.token(self.mask_id)

    def _special_named(self, role: str) -> int | None:
        """Return the id of a special token such as `[MASK]` or `<mask>`. tokenizer.json does not store their roles."""
        specials = {self.token(place).strip("[]<>|").lower(): place for place in self.special_ids}
        usual = self._backend.token_to_id(SPECIAL_TOKENS[role]) if self.is_wordpiece else None
        return specials.get(role) if usual is None else usual

    def role_id(self, role: str) -> int | None:
        """Return the id of one of the `SPECIAL_TOKENS`, or None if the vocabulary has no such token."""
        known = {"cls": self.cls_id, "sep": self.sep_id, "unk": self.unk_id, "mask": self.mask_id}
        return known[role] if role in known else self._special_named(role)

    @property
    def pad_id(self) -> int:
        return self.role_id("pad") or 0

    def __call__(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, *, max_length: int = 512
    ) -> TokenBatch:
        """Return a text or several, each as `[CLS] text [SEP]` or `[CLS] text [SEP] pair [SEP]`, in padded tensors."""
        encoded = self.encode(strings(texts), None if pairs is None else strings(pairs), max_length=max_length)
        rows = range(len(encoded.lengths))
        return self._batch([encoded.ids(row) for row in rows], [encoded.segments(row) for row in rows])

    def _text_of(self, ids: list[int], keep_special: bool) -> str:
        hidden = () if keep_special else {self.cls_id, self.sep_id, self.role_id("pad")}
        text = self._backend.decode([one for one in ids if one not in hidden], skip_special_tokens=False)
        return _SPACE_IN_CHINESE.sub("", text) if self.is_wordpiece else text

    @classmethod
    def of(
        cls,
        vocab: Mapping[str, int],
        *,
        lowercase: bool,
        strip_accents: bool | None = None,
        split_chinese: bool = True,
        special: Mapping[str, str] = SPECIAL_TOKENS,
        added: Sequence[AddedToken] = (),
    ) -> Self:
        for role in ("unk", "cls", "sep"):
            if special[role] not in vocab:
                raise ModelError(message("tokenizer-lacks", token=special[role]))
        backend = tokenizers.Tokenizer(models.WordPiece(dict(vocab), unk_token=special["unk"]))
        backend.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=lowercase
        )
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
        backend.add_special_tokens([token for token in special.values() if token in vocab])
        backend.add_tokens(list(added))
        backend.post_processor = _post_processor(backend, special)
        return cls(backend.to_str())

    def to_text(self) -> str:
        return self._backend.to_str()

    @property
    def is_berts(self) -> bool:
        """Whether this is BERT's own tokenizer, which transformers can rebuild from a vocabulary and a few settings."""
        backend = self._backend
        return (
            self.is_wordpiece
            and isinstance(backend.normalizer, normalizers.BertNormalizer)
            and isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and self.template[2:] == ((self.sep_id,), 1, 1)
        )

    @property
    def vocab(self) -> dict[str, int]:
        return self._backend.get_vocab()

    @property
    def special_ids(self) -> list[int]:
        return sorted(place for place, token in self._backend.get_added_tokens_decoder().items() if token.special)

    @property
    def added_ids(self) -> list[int]:
        """The tokens that are matched before a text is split into words."""
        return sorted(self._backend.get_added_tokens_decoder())

    def token(self, place: int) -> str:
        return self._backend.id_to_token(place) or f"[spare{place}]"

    def spelling(self, place: int) -> str:
        """Return a token as readable text. A WordPiece token keeps its ##; other tokens lose their space marker."""
        if self.is_wordpiece:
            return self.token(place)
        return self._backend.decode([place], skip_special_tokens=False).strip() or "␣"

    def words(self, text: str) -> list[str]:
        """Normalise and pre-tokenise a text. For BERT, this gives words, Chinese characters and punctuation."""
        normalizer, splitter = self._backend.normalizer, self._backend.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else text.split()

    @cached_property
    def size(self) -> int:
        """The number of embedding rows that the vocabulary needs: the largest id plus one."""
        return max(self.vocab.values()) + 1

    @cached_property
    def _continues_word(self) -> NDArray[np.bool_]:
        """A mask over a WordPiece vocabulary: true for the tokens that continue a word, such as ##ing."""
        inner, prefix = np.zeros(self.size, dtype=bool), self._backend.model.continuing_subword_prefix
        inner[[place for token, place in self.vocab.items() if token.startswith(prefix)]] = True
        return inner

    @property
    def loses_capitals(self) -> bool:
        """Whether the tokenizer keeps case although its vocabulary has no capitals, which makes `iPhone` an [UNK]."""
        known = self._backend.token_to_id
        return self.is_wordpiece and self.words("A") == ["A"] and known("a") is not None and known("A") is None

    def _changed(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Self:
        """Return a copy whose tokenizer.json has the entries that `change` returns."""
        saved = json.loads(self.to_text())
        return type(self)(json.dumps(saved | change(saved)))

    def lowercased(self) -> Self:
        def change(saved: dict[str, Any]) -> dict[str, Any]:
            if "lowercase" in (normalizer := saved["normalizer"] or {}):
                return {"normalizer": normalizer | {"lowercase": True}}
            steps = [{"type": "Lowercase"}, *[normalizer] * bool(normalizer)]
            return {"normalizer": {"type": "Sequence", "normalizers": steps}}

        return self._changed(change)

    def with_isolated_symbols(self) -> Self:
        """Return a copy in which no token reaches across a Chinese character, a punctuation mark or an emoji."""
        return self._changed(lambda saved: {"pre_tokenizer": isolating_symbols(saved["pre_tokenizer"])})

    def lowercased_if_needed(self, name: str) -> Self:
        """Return the tokenizer for new training or scoring: lower-cased, with a notice, if `loses_capitals`."""
        if not self.loses_capitals:
            return self
        notify(message("vocabulary-lower-case", name=name))
        return self.lowercased()

    def extended(self, tokens: Sequence[str], first_id: int) -> Self:
        """Return a copy with `tokens` added from `first_id` on. Unused ids below `first_id` get placeholder tokens."""
        new = [*(f"[spare{place}]" for place in range(self.size, first_id)), *as_texts(tokens)]
        if self.is_wordpiece:
            vocab = self.vocab | {token: place for place, token in enumerate(new, self.size)}
            return self._changed(lambda saved: {"model": saved["model"] | {"vocab": vocab}})
        backend = tokenizers.Tokenizer.from_str(self.to_text())
        backend.add_tokens(new)
        return type(self)(backend.to_str())

    def literal(self) -> Self:
        """Return a copy that treats a `[SEP]` or `[MASK]` in the input as ordinary text."""
        copy = type(self)(self.to_text())
        copy._backend.encode_special_tokens = True
        return copy

    def encode(
        self,
        texts: Sequence[str],
        pairs: Sequence[str] | None = None,
        *more: Sequence[str],
        max_length: int = 512,
        truncate: str = "head",
    ) -> Encoded:
        """Encode rows such as `[CLS] text [SEP] pair [SEP]`. `truncate="head_tail"` keeps both ends of a long text."""
        sides = [as_texts(side) for side in ([texts] if pairs is None else [texts, pairs, *more])]
        if len(set(counts := [len(side) for side in sides])) > 1:
            raise DataError(message("tokenizer-pair-counts", counts=counts))
        room = max_length - self.template.specials(len(sides))
        if room < 1:
            raise ConfigError(message("tokenizer-no-room", length=max_length))
        chunks, lengths, first_lengths, full_lengths = [np.empty(0, np.int32)], [0], [], []
        for start in range(0, counts[0], _CHUNK):
            flat: list[int] = []
            for parts in zip(*(self.pieces(side[start : start + _CHUNK]) for side in sides), strict=True):
                rooms = _share_among([len(part) for part in parts], room)
                ids, first = self.template.join([_cut(*one, truncate) for one in zip(parts, rooms, strict=True)])
                first_lengths.append(first)
                full_lengths.append(sum(map(len, parts)) + max_length - room)
                lengths.append(len(ids))
                flat += ids
            chunks.append(np.array(flat, dtype=np.int32))
        return Encoded(np.concatenate(chunks), np.cumsum(lengths), *np.array([first_lengths, full_lengths], np.int64))

    def origins(self, texts: Sequence[str], max_length: int, truncate: str) -> NDArray[np.int64]:
        """Return where each token of one encoded row is from: its text's index and its first character, or -1 twice."""
        located = self.located(texts)
        rooms = _share_among([len(one.ids) for one in located], max_length - self.template.specials(len(located)))
        places = [[(side, start) for start in one.offsets[:, 0].tolist()] for side, one in enumerate(located)]
        kept: Any = [_cut(*one, truncate) for one in zip(places, rooms, strict=True)]
        return np.array([one if isinstance(one, tuple) else (-1, -1) for one in self.template.join(kept)[0]])

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, without truncation, [CLS] or [SEP]."""
        return [encoding.ids for encoding in self._backend.encode_batch_fast(as_texts(texts), add_special_tokens=False)]

    def pieces_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Return each text's token ids as `pieces` does, and the tokens' character offsets in the original text."""
        encodings = self._backend.encode_batch(as_texts(texts), add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in encodings]

    def located(self, texts: Sequence[str]) -> list[Located]:
        """Return each text's tokens, with the characters that they cover and the places where words begin."""
        return [
            locate(text, ids, offsets, ~self._continues_word[ids] if self.is_wordpiece else None)
            for text, (ids, offsets) in zip(as_texts(texts), self.pieces_with_offsets(texts), strict=True)
        ]

    def unknown_pieces(self, texts: Sequence[str]) -> Counter[str]:
        """Count the substrings of `texts` that are tokenised as [UNK]."""
        return Counter(
            text[start:end]
            for text, (ids, offsets) in zip(as_texts(texts), self.pieces_with_offsets(texts), strict=True)
            for token, (start, end) in zip(ids, offsets, strict=True)
            if token == self.unk_id
        )
