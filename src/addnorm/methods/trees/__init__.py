"""The default method for a table: boosted trees, blended with an ensemble of MLPs."""
