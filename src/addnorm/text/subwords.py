"""A subword vocabulary that gives every text back exactly: case, spaces and punctuation included.

It is byte-pair encoding over characters, with nothing changed. A character that it lacks is spelt in UTF-8 bytes.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from addnorm.messages import message
from addnorm.notices import notify
from addnorm.stored import DamagedFile

Ids = NDArray[np.int32]

START, END = 0, 1
# Pieces never join punctuation to letters, so no text can spell one of these.
_RESERVED = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
SMALLEST_VOCABULARY = len(_RESERVED) + 2
# A piece stays inside one of: a run of Chinese, a word, a digit, any other character. Each takes the space before it.
_WORD = r" ?\p{Han}+| ?['’]?[\p{L}\p{M}&&[^\p{Han}]]+| ?\S|\s"
# A first word is given a space too, so that it has the same pieces as elsewhere. Decoding takes that space off.
_BEFORE_FIRST_WORD = r"\A(?= |[\p{L}&&\P{Han}])"
# How often a character, and a longer piece, must occur. Rarer characters are left to the bytes, which train that way.
# A shared vocabulary counts most uses twice, and copying is learnt sooner from fewer, commoner pieces.
_LEAST_COUNTS, _LEAST_SHARED_COUNTS = (2, 12), (4, 100)
_LEARN_FROM, _LONGEST_TEXT = 5_000_000, 2000  # Characters.
_CHUNK = 4096  # Texts encoded at once. The library's result is far larger than the ids.


def _bpe(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Replace(Regex(_BEFORE_FIRST_WORD), " ")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "isolated")
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    return tokenizer


class Subwords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @classmethod
    def learn(cls, texts: Sequence[str], most: int, *, shared: bool = False) -> Self:
        """At most `most` tokens; fewer if the texts have too few pieces that are common enough to learn."""
        least_character, least_piece = _LEAST_SHARED_COUNTS if shared else _LEAST_COUNTS
        texts = [text[:_LONGEST_TEXT] for text in texts]
        texts = texts[:: 1 + sum(map(len, texts)) // _LEARN_FROM]
        counts = Counter("".join(texts))
        common = [character for character, count in counts.most_common() if count >= least_character]
        alphabet = common[: most - len(_RESERVED)]  # Chosen here, since the library breaks ties at random.
        if len(alphabet) < len(common):
            coverage = sum(counts[character] for character in alphabet) / counts.total()
            notify(message("vocabulary-uses-bytes", size=most, share=coverage, needed=len(common) + len(_RESERVED)))
        tokenizer = _bpe(models.BPE(byte_fallback=True))
        trainer = trainers.BpeTrainer(
            vocab_size=most,
            min_frequency=least_piece,
            special_tokens=_RESERVED,
            initial_alphabet=alphabet,
            limit_alphabet=len(alphabet),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(_bpe(tokenizer.model))  # A new one, which does not look for the reserved names in texts.

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cls(Tokenizer.from_str(text))
        except Exception as error:  # The library raises nothing narrower.
            raise DamagedFile(f"the tokenizer does not open: {error}") from None

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Each text's tokens, then the end token."""
        return [
            np.array([*encoding.ids, END], dtype=np.int32)
            for start in range(0, len(texts), _CHUNK)
            for encoding in self._tokenizer.encode_batch_fast(texts[start : start + _CHUNK])
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode([token for token in ids if token > END]))
