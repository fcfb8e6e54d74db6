"""Applies rules to batches, and records their counts and rejected rows."""

import itertools
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from cc12m.curation.execution.rule_log import RuleLog
from cc12m.curation.funnel import RuleCounts
from cc12m.curation.nlp.words import to_numpy_mask
from cc12m.curation.preset import Preset
from cc12m.curation.rules.base import (
    ExplainingRuleFunction,
    Rule,
    RuleFunction,
    TwoPassRuleFunction,
)
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider
from cc12m.errors import UserError


class RuleRunner:
    """Applies one rule. A rule's model is loaded when the first pair reaches it.

    If the rule is disabled, or needs images that the input lacks, every pair passes unchanged.

    Args:
        name: The rule's name in the preset.
        rule: Its settings.
        models: Loads the models that it needs.
        has_images: Whether the input has images.

    Attributes:
        function: The rule's function. None if the rule is skipped or its model is not yet loaded.
        uses_model: Whether the rule runs, and needs a model.
    """

    def __init__(self, name: str, rule: Rule, models: ModelProvider, has_images: bool) -> None:
        self.name = name
        self._rule = rule
        self._models = models
        self._skip_reason = ""
        if not rule.enabled:
            self._skip_reason = "disabled"
        elif rule.needs_images and not has_images:
            self._skip_reason = "the input has no images"
        self.uses_model = rule.uses_model and not self._skip_reason
        self.function: RuleFunction | None = None
        if not self._skip_reason and not rule.uses_model:
            self.function = rule.build_function(models)

    def _load_model_function(self) -> RuleFunction:
        try:
            return self._rule.build_function(self._models)
        except UserError as error:
            raise UserError(
                f"{error} The rule {self.name} cannot run without this model. To accept a corpus "
                f"that it has not processed, add --skip {self.name}."
            ) from error

    def create_counts(self) -> RuleCounts:
        """Return zeroed counts for this rule."""
        return RuleCounts(rule=self.name, summary=self._rule.summary, why_not=self._skip_reason)

    def run(self, batch: PairBatch, counts: RuleCounts, log: RuleLog) -> PairBatch:
        """Return `batch` filtered or rewritten. Updates `counts` and `log`."""
        if self.uses_model and self.function is None:
            self.function = self._load_model_function()
        counts.reached += len(batch)
        output = self.function(batch) if self.function else pa.nulls(len(batch), pa.bool_())
        result = output if isinstance(output, pa.Array) else pa.array(output)
        if result.null_count:
            counts.not_applied += result.null_count
            counts.why_not = self._skip_reason or self._rule.not_applied_reason
        if pa.types.is_boolean(result.type):
            keep_mask = to_numpy_mask(result.fill_null(True))
            if not keep_mask.all():
                problems = None
                if isinstance(self.function, ExplainingRuleFunction):
                    problems = self.function.explain(batch[~keep_mask])
                log.add_rejects(batch, ~keep_mask, self.name, problems)
                counts.rejected += int((~keep_mask).sum())
            return batch[keep_mask]
        changed_count = pc.not_equal(result, batch.captions).true_count
        if not changed_count:
            return batch
        counts.changed += changed_count
        log.add_rewrites(batch, result, self.name)
        return batch.with_captions(result)


def build_runners(preset: Preset, models: ModelProvider, has_images: bool) -> list[RuleRunner]:
    """Return the runners of `preset` in execution order.

    A rule that the user disabled gets a runner too, so that the funnel reports it.
    """
    default_rules = Preset.load(preset.name).rules
    return [
        RuleRunner(name, rule, models, has_images)
        for name, rule in preset.rules.items()
        if rule.enabled or default_rules[name].enabled
    ]


def split_runners(runners: list[RuleRunner]) -> tuple[list[RuleRunner], list[RuleRunner]]:
    """Return the runners that process one shard, and the deferred ones that need all shards."""
    per_shard_runners = list(
        itertools.takewhile(
            lambda runner: not isinstance(runner.function, TwoPassRuleFunction), runners
        )
    )
    return per_shard_runners, runners[len(per_shard_runners) :]


def observe_corpus(deferred_runners: list[RuleRunner], batches: Iterable[PairBatch]) -> None:
    """Give the first of `deferred_runners`, if any, its first pass over the whole corpus."""
    function = deferred_runners[0].function if deferred_runners else None
    if isinstance(function, TwoPassRuleFunction):
        for batch in batches:
            function.observe(batch)


def run_rules(
    runners: Iterable[RuleRunner],
    batch: PairBatch,
    rule_counts: dict[str, RuleCounts],
    log: RuleLog,
) -> PairBatch:
    """Apply `runners` in order, and return the pairs of `batch` that pass all of them.

    Updates `rule_counts`, which is keyed by rule name, and `log`.
    """
    for runner in runners:
        if len(batch):
            batch = runner.run(batch, rule_counts[runner.name], log)
    return batch
