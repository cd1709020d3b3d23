"""A lossless subword tokenizer: decoding restores a text exactly, including case, spaces and punctuation.

The tokenizer is character-level byte-pair encoding (BPE). Characters outside the vocabulary fall back to UTF-8 bytes.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import DamagedFile
from addnorm.data.text.token_batch import TensorTokenizer, TokenBatch, as_texts, strings

Ids = NDArray[np.int32]

START, END = 0, 1
# Subwords never join punctuation to letters, so no text can produce one of these tokens.
_RESERVED = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
SMALLEST_VOCABULARY = len(_RESERVED) + 2
# Subwords stay inside a run of Chinese, a word, a digit or another character. Each includes the space before it.
_WORD = r" ?\p{Han}+| ?['’]?[\p{L}\p{M}&&[^\p{Han}]]+| ?\S|\s"
# A text's first word gets a leading space, so that it is split as it is elsewhere. Decoding removes that space.
_BEFORE_FIRST_WORD = r"\A(?= |[\p{L}&&\P{Han}])"
# Minimum counts for a character and for a longer subword. Rarer characters use the byte tokens, which trains those.
# A shared source/target vocabulary counts most uses twice, and copying is learnt sooner from fewer, commoner subwords.
_MIN_COUNTS, _MIN_SHARED_COUNTS = (2, 12), (4, 100)
_SAMPLE_CHARACTERS, _LONGEST_TEXT = 5_000_000, 2000  # Characters used to learn a vocabulary: in total, and per text.
_CHUNK = 4096  # Texts encoded at once. The library's result is far larger than the ids.


def _bpe(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Replace(Regex(_BEFORE_FIRST_WORD), " ")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "isolated")
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    return tokenizer


class Subwords(TensorTokenizer):
    start_id, end_id, pad_id = START, END, END

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @classmethod
    def learn(cls, texts: Sequence[str], most: int, *, shared: bool = False) -> Self:
        """Learn a vocabulary of `most` tokens, or fewer if the texts have too few frequent subwords."""
        min_character_count, min_piece_count = _MIN_SHARED_COUNTS if shared else _MIN_COUNTS
        texts = [text[:_LONGEST_TEXT] for text in as_texts(texts)]
        texts = texts[:: 1 + sum(map(len, texts)) // _SAMPLE_CHARACTERS]
        counts = Counter("".join(texts))
        common = [character for character, count in counts.most_common() if count >= min_character_count]
        alphabet = common[: most - len(_RESERVED)]  # Chosen here, since the library breaks ties at random.
        if len(alphabet) < len(common):
            coverage = sum(counts[character] for character in alphabet) / counts.total()
            notify(message("vocabulary-uses-bytes", size=most, share=coverage, needed=len(common) + len(_RESERVED)))
        tokenizer = _bpe(models.BPE(byte_fallback=True))
        trainer = trainers.BpeTrainer(
            vocab_size=most,
            min_frequency=min_piece_count,
            special_tokens=_RESERVED,
            initial_alphabet=alphabet,
            limit_alphabet=len(alphabet),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(_bpe(tokenizer.model))  # A fresh tokenizer does not match reserved tokens in the input.

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cls(Tokenizer.from_str(text))
        except Exception as error:  # The library raises no narrower type.
            raise DamagedFile(message("stored-tokenizer-unopened", error=error)) from None

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    @property
    def size(self) -> int:
        return len(self)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids, followed by the end token."""
        texts = as_texts(texts)
        return [
            np.array([*encoding.ids, END], dtype=np.int32)
            for start in range(0, len(texts), _CHUNK)
            for encoding in self._tokenizer.encode_batch_fast(texts[start : start + _CHUNK])
        ]

    def __call__(self, texts: Sequence[str]) -> TokenBatch:
        """Return a text or several, each followed by the end token, in padded tensors."""
        return self._batch(self.encode(strings(texts)))

    def token(self, place: int) -> str:
        return str(self._tokenizer.id_to_token(place))

    def spellings(self, ids: Sequence[int]) -> list[str]:
        """Return each token as readable text. A byte of a character is shown as that character."""
        found: list[str] = []
        for are_bytes, run in groupby(ids, lambda token: END < token < len(_RESERVED)):
            if are_bytes:
                text = bytes(token - END - 1 for token in run).decode(errors="surrogateescape")
                for character in text:
                    own = character.encode(errors="surrogateescape")
                    found += [own.decode(errors="backslashreplace")] * len(own)
            else:
                found += map(self.token, run)
        return [label.strip() or "␣" for label in found]

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids[:-1].tolist() for ids in self.encode(texts)]

    def _text_of(self, ids: list[int], keep_special: bool) -> str:
        return str(self._tokenizer.decode([token for token in ids if keep_special or token > END]))
