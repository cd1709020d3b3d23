"""How the token classification pipeline of `transformers` would run an exported tagger."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array
from addnorm.core.progress import progress_bar
from addnorm.data.io.bio import chunks
from addnorm.data.io.table import Table
from addnorm.data.text.spans import Span
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.tasks.base.span import by_row
from addnorm.tasks.tag import Tag, read_tag


@dataclass(frozen=True, kw_only=True)
class EntityPipeline(TextPredictor):
    """The pipeline reads only a text's start, and takes each word's likeliest tag."""

    task: Tag

    def predictions(self, table: Table) -> Array:
        texts, tokenizer = table.texts(self.task.text), self.spec.preprocessor.tokenizer
        encoded, found = tokenizer.encode(texts, max_length=self.spec.preprocessor.max_length), []
        with progress_bar("predicting", len(texts), "rows") as tick:
            for row, text in enumerate(texts):
                logits = self.forward(encoded, np.array([row]), lambda _: None)
                found.append(self._entities(text, logits[1:-1].argmax(axis=1)))
                tick(len(found))
        return by_row(found)

    def _continues_word(self, text: str, token: int, start: int, end: int) -> bool:
        tokenizer = self.spec.preprocessor.tokenizer
        if not self.task.whole_words or token == tokenizer.unk_id:
            return False
        if tokenizer.is_wordpiece:
            return len(tokenizer.token(token)) != end - start
        return start > 0 and " " not in text[start - 1 : start + 1]

    def _entities(self, text: str, likeliest: NDArray[np.int64]) -> list[Span]:
        ((ids, offsets),) = self.spec.preprocessor.tokenizer.pieces_with_offsets(text)
        words: list[Span] = []  # The `kind` of each is the tag of its first token.
        for tag, token, (start, end) in zip(likeliest, ids, offsets, strict=False):  # The tags stop at the limit.
            if words and self._continues_word(text, token, start, end):
                words[-1] = words[-1]._replace(end=end)
            else:
                words.append(Span(start, end, "", self.task.tags[tag]))
        return [
            Span(start, end, text[start:end], kind)
            for first, after, kind in chunks([read_tag(word.kind) for word in words])
            for start, end in [(words[first].start, words[after - 1].end)]
        ]
