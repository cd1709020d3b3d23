"""BERT's tokenizer: texts to WordPiece ids between [CLS] and [SEP], truncated to a maximum length."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from addnorm.errors import ConfigError, ModelError
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.stored import DamagedFile

SPECIAL_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_CHUNK = 1024
_MASK_ROLE = "mask_token"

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


def _cut(ids: list[int], room: int, truncate: str) -> list[int]:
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


class Tokenizer:
    """BERT's WordPiece tokenizer. Instances are immutable."""

    def __init__(self, text: str) -> None:
        """Load the tokenizer from the content of a `tokenizer.json`, as `to_text` returns it."""
        try:
            self._backend = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises no narrower type.
            raise DamagedFile(f"tokenizer.json: {error}") from None
        ends = self._backend.encode("").ids
        unknown = self._backend.token_to_id(getattr(self._backend.model, "unk_token", None) or "")
        if len(ends) != 2 or unknown is None:
            raise DamagedFile("tokenizer.json lacks [CLS], [SEP] or [UNK]")
        self.cls_id, self.sep_id = ends
        self.unk_id: int = unknown
        named = json.loads(self._backend.post_processor.__getstate__()).get("special_tokens", {})
        self.mask_token: str = named.get(_MASK_ROLE, {}).get("tokens", [SPECIAL_TOKENS["mask"]])[0]
        self.mask_id: int | None = self._backend.token_to_id(self.mask_token)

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
                raise ModelError(f"The vocabulary has no {special[role]} token, which BERT needs. Check vocab.txt.")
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
    def vocab(self) -> dict[str, int]:
        return self._backend.get_vocab()

    @property
    def special_ids(self) -> list[int]:
        return sorted(place for place, token in self._backend.get_added_tokens_decoder().items() if token.special)

    def token(self, place: int) -> str:
        return self._backend.id_to_token(place) or f"[spare{place}]"

    def words(self, text: str) -> list[str]:
        """Normalise and pre-tokenise a text into WordPiece's input: words, Chinese characters and punctuation."""
        split = self._backend.pre_tokenizer.pre_tokenize_str(self._backend.normalizer.normalize_str(text))
        return [word for word, _ in split]

    @property
    def size(self) -> int:
        """The number of embedding rows that the vocabulary needs: the largest id plus one."""
        return max(self.vocab.values()) + 1

    @cached_property
    def continues_word(self) -> NDArray[np.bool_]:
        """A mask over the vocabulary: true for the tokens that continue a word, such as ##ing."""
        inner = np.zeros(self.size, dtype=bool)
        inner[[place for token, place in self.vocab.items() if token.startswith("##")]] = True
        return inner

    @property
    def loses_capitals(self) -> bool:
        """Whether the tokenizer keeps case although its vocabulary has no capitals, which makes `iPhone` an [UNK]."""
        known = self._backend.token_to_id
        return not self._backend.normalizer.lowercase and known("a") is not None and known("A") is None

    def lowercased(self) -> Self:
        saved = json.loads(self.to_text())
        saved["normalizer"]["lowercase"] = True
        return type(self)(json.dumps(saved))

    def lowercased_if_needed(self, name: str) -> Self:
        """Return the tokenizer for new training or scoring: lower-cased, with a notice, if `loses_capitals`."""
        if not self.loses_capitals:
            return self
        notify(message("vocabulary-lower-case", name=name))
        return self.lowercased()

    def extended(self, tokens: Sequence[str], first_id: int) -> Self:
        """Return a copy with `tokens` added from `first_id` on. Unused ids below `first_id` get placeholder tokens."""
        saved = json.loads(self.to_text())
        spare = {f"[spare{place}]": place for place in range(self.size, first_id)}
        saved["model"]["vocab"] = self.vocab | spare | {token: first_id + n for n, token in enumerate(tokens)}
        return type(self)(json.dumps(saved))

    def with_usual_mask(self) -> Self:
        """Return a copy that does not name its mask token, as tokenizers were stored up to format 5."""
        copy = type(self)(self.to_text())
        ends = {"cls": self.token(self.cls_id), "sep": self.token(self.sep_id)}
        copy._backend.post_processor = _post_processor(self._backend, SPECIAL_TOKENS | ends)
        return type(self)(copy.to_text())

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
        """Encode rows as `[CLS] text [SEP] pair [SEP] ...`. `truncate="head_tail"` keeps both ends of a long text."""
        sides = [texts] if pairs is None else [texts, pairs, *more]
        room = max_length - 1 - len(sides)
        if room < 1:
            raise ConfigError(f"max_length={max_length} leaves no room beside [CLS] and [SEP]. Raise it.")
        chunks, lengths, first_lengths, full_lengths = [np.empty(0, np.int32)], [0], [], []
        for start in range(0, len(texts), _CHUNK):
            flat: list[int] = []
            for parts in zip(*(self.pieces(side[start : start + _CHUNK]) for side in sides), strict=True):
                rooms, ids = _share_among([len(part) for part in parts], room), [self.cls_id]
                for part, kept in zip(parts, rooms, strict=True):
                    ids += [*_cut(part, kept, truncate), self.sep_id]
                first_lengths.append(rooms[0] + 2)
                full_lengths.append(sum(map(len, parts)) + max_length - room)
                lengths.append(len(ids))
                flat += ids
            chunks.append(np.array(flat, dtype=np.int32))
        return Encoded(np.concatenate(chunks), np.cumsum(lengths), np.array(first_lengths), np.array(full_lengths))

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, without truncation, [CLS] or [SEP]."""
        return [encoding.ids for encoding in self._backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def pieces_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Return each text's token ids as `pieces` does, and the tokens' character offsets in the original text."""
        encodings = self._backend.encode_batch(list(texts), add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in encodings]

    def unknown_pieces(self, texts: Sequence[str]) -> Counter[str]:
        """Count the substrings of `texts` that are tokenised as [UNK]."""
        return Counter(
            text[start:end]
            for text, (ids, offsets) in zip(texts, self.pieces_with_offsets(texts), strict=True)
            for token, (start, end) in zip(ids, offsets, strict=True)
            if token == self.unk_id
        )
