"""MLPs for a table: an ensemble by default, or one plain MLP."""
