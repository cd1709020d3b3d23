"""One `DataProfile` for each format of data: labelled rows, sentence pairs, and a corpus."""

from addnorm.core.config import PREDICTING
from addnorm.core.errors import ConfigError
from addnorm.methods.neural.examples import Dataset
from addnorm.methods.pretraining.problem import CorpusProfile
from addnorm.methods.probe.problem import FewLabelProfile
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.methods.translation.problem import PairProfile
from addnorm.pipeline.plan import DataChanged, Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.choice import choose_task
from addnorm.tasks.problem.base import DataProfile
from addnorm.tasks.problem.labelled import LabelledProfile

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
