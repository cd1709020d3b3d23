"""The base classes of tasks: `Task`, then `LabelledTask`, and under that `RowTask` and `SpanTask`."""
