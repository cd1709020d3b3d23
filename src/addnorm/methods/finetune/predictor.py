"""The predictor of a fine-tuned BERT: one that `fit` trained, or a Hugging Face checkpoint."""

from dataclasses import dataclass, replace
from typing import Self

from addnorm.core.errors import ModelError, listing
from addnorm.core.messages import message
from addnorm.data.io.table import Table, match_name
from addnorm.methods.finetune.hf_heads import hf_head
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.protocols import ForTransformers
from addnorm.store.saved import Saved

_PAIR = ["text", "text_pair"]


@dataclass(frozen=True, kw_only=True)
class FineTunedPredictor(TextPredictor):
    """An imported classifier or regressor also takes a `text_pair` column, if the table has one."""

    @property
    def knows_column_names(self) -> bool:
        return not self.is_imported

    @property
    def optional_columns(self) -> list[str]:
        return _PAIR[1:] if self.is_imported and not self.task.names_its_inputs else []

    def for_table(self, table: Table) -> Self:
        if not (self.optional_columns and match_name(_PAIR[1], table.columns)):
            return self
        inputs = replace(self.spec.preprocessor, columns=dict.fromkeys(_PAIR, "text"))
        return replace(self, spec=replace(self.spec, preprocessor=inputs))

    def saved(self) -> Saved:
        saved = super().saved()
        return replace(saved, inputs=saved.inputs | {"imported": True}) if self.is_imported else saved

    def for_transformers(self, longest: float | None) -> ForTransformers:
        if len(self.columns) > 2:
            raise ModelError(message("export-hf-many-texts", columns=listing(self.columns)))
        head, weights = hf_head(self.task), self.network.state_dict()
        if self.spec.preprocessor.per_token and not self.network.bert.pools_tokens:
            weights = {name: value for name, value in weights.items() if not name.startswith("bert.pooler.")}
        weights["head.weight"], weights["head.bias"] = head.layer(weights["head.weight"], weights["head.bias"])
        exported = ForTransformers(weights=weights, class_suffix=head.class_suffix, config=head.config())
        if self.is_imported:  # It came from transformers, and goes back unchanged.
            return exported
        cuts_texts = [message("export-loses-ends")] * self._may_lose_ends(longest)
        return replace(
            exported,
            pipeline=self.as_in_transformers(),
            differences=[*head.lost_parts(), *cuts_texts],
            has_own_decision=head.has_own_decision,
            facts=head.facts(),
        )

    def as_in_transformers(self) -> LabelledPredictor:
        """Return the network alone, on the start of each text, with the usual reading of its logits.

        The exported weights give the same logits, so this network stands in for them and transformers is not needed.
        """
        from addnorm.methods.neural.runtime import build_stored, device_of

        task = replace(hf_head(self.task).plain_task(), output_activation="none")
        spec = replace(self.spec, preprocessor=replace(self.spec.preprocessor, truncate="head"))
        forward = build_stored(spec, task.head, self.network.state_dict(), device_of(self.network))
        return hf_head(self.task).Pipeline(task=task, spec=spec, forward=forward)

    def _may_lose_ends(self, longest: float | None) -> bool:
        """Return whether the model keeps the end of a truncated text, and `longest` characters may be truncated."""
        inputs = self.spec.preprocessor
        if inputs.per_token or inputs.truncate != "head_tail":
            return False
        if longest is None:
            return True
        tokens = longest * (1 if inputs.tokenizer.is_wordpiece else 3)  # A Chinese character can be three byte tokens.
        return tokens + inputs.tokenizer.template.specials(len(inputs.columns)) > inputs.max_length
