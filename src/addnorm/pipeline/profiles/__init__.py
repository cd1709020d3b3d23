"""One `DataProfile` for each format of data: labelled rows, sentence pairs, and a corpus."""

from addnorm.config import PREDICTING
from addnorm.errors import ConfigError
from addnorm.inputs.datasets import Dataset
from addnorm.inputs.probe import ProbeSpec
from addnorm.pipeline.plan import DataChanged, Plan
from addnorm.pipeline.profiles.base import DataProfile
from addnorm.pipeline.profiles.corpus import CorpusProfile
from addnorm.pipeline.profiles.few_labels import FewLabelProfile
from addnorm.pipeline.profiles.labelled import LabelledProfile
from addnorm.pipeline.profiles.pairs import PairProfile
from addnorm.pipeline.source import Source
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.choice import choose_task

PROFILES: dict[DataFormat, type[DataProfile]] = {
    DataFormat.LABELLED: LabelledProfile,
    DataFormat.PAIRS: PairProfile,
    DataFormat.CORPUS: CorpusProfile,
}


def profile_data(source: Source) -> DataProfile:
    """Choose the task, and profile the data for it."""
    if given := source.settings.given_among(PREDICTING):
        raise ConfigError(f"{given[0]} is a setting of prediction. Give --{given[0]} to predict instead.")
    task, reason = choose_task(source.table, source.settings)
    return (FewLabelProfile if FewLabelProfile.suits(source, task) else PROFILES[task.data_format]).of(
        source, task, reason
    )


def restore_dataset(plan: Plan, source: Source) -> Dataset:
    if (source.table is None) != (plan.task.data_format == DataFormat.CORPUS):  # `fit` for `pretrain`, or the reverse.
        raise DataChanged
    return (FewLabelProfile if isinstance(plan.spec, ProbeSpec) else PROFILES[plan.task.data_format]).restore(
        plan, source
    )
