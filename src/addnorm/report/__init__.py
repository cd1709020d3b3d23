"""The HTML report on a model, which presents the findings of `addnorm.analysis`."""
