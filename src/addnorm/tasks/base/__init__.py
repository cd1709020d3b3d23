"""The base classes of tasks: `Task`, its subclass `LabelledTask`, and its subclasses `RowTask` and `SpanTask`."""
