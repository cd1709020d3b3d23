"""A problem is a task with its data: the columns, the training rows and the validation rows."""
