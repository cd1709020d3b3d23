"""`Tally`: the notices about a stream of chunks. Each is given once, as it would be for all the rows together."""

from collections.abc import Iterable

from addnorm.core.messages import Message, message, with_arguments

_MAY_DIFFER = ("count", "share", "place", "cell", "cells")  # The arguments in which two chunks' notices may differ.
_FROM_CENSUS = (  # What a chunk says about these may not hold for its column.
    *("cells-missing", "cells-unreadable", "number-ambiguous", "about-place", "spellings-matched"),
)
_FROM_CHUNKS, _COUNTED_IN_CHUNKS = "cells-out-of-range", "cells-unknown"  # A thinned census cannot count these.


def _changed(notice: Message, **arguments: object) -> Message:
    return with_arguments(notice, {**notice.arguments, **arguments})


def _with_open_list(notice: Message) -> Message:
    """End a list of cells with "and others", where the number of those is not known."""
    cells = notice.arguments.get("cells")
    if isinstance(cells, Message) and cells.id == "and-more":
        return _changed(notice, cells=message("and-others", shown=cells.arguments["shown"]))
    return notice


class Tally:
    def __init__(self, rows: int) -> None:
        self._rows, self._notices = rows, dict[object, Message]()

    def add_census(self, notices: Iterable[Message], is_thinned: bool) -> None:
        for notice in notices:
            if notice.id != _FROM_CHUNKS:
                notice = _changed(notice, count=0) if notice.id == _COUNTED_IN_CHUNKS else notice
                self._merge(_with_open_list(notice) if is_thinned else notice)

    def add(self, notices: Iterable[Message], is_chunk: bool) -> None:
        """Add the notices about a chunk, or else about all the rows."""
        for notice in notices:
            if not is_chunk:
                self._notices[notice] = notice
            elif notice.id not in _FROM_CENSUS:
                self._merge(_with_open_list(notice))

    def _merge(self, notice: Message) -> None:
        """Keep the first notice of its kind, with its examples, and add the counts of later ones to its own."""
        if "count" not in notice.arguments:
            self._notices[notice] = notice
            return
        key = (notice.id, *(value for name, value in notice.arguments.items() if name not in _MAY_DIFFER))
        if (first := self._notices.setdefault(key, notice)) is not notice:
            self._notices[key] = _changed(first, count=first.arguments["count"] + notice.arguments["count"])

    def totals(self) -> list[Message]:
        return [
            _changed(notice, share=notice.arguments["count"] / self._rows) if "share" in notice.arguments else notice
            for notice in self._notices.values()
        ]
