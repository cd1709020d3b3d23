"""The HTML report: what is found out about a model on some rows, and the page that shows it."""
