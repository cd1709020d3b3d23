"""The HTTP server of `addnorm serve`."""
