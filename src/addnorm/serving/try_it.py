"""The try-it page, in the browser's language."""

from functools import cache

from addnorm.core.messages import using_language
from addnorm.report.html import template
from addnorm.serving.upload import FORMATS

COVERAGE = 0.9  # Of the interval or the prediction set that the page shows.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"


def browser_language(accept_language: str) -> str:
    return "zh" if accept_language.strip().lower().startswith("zh") else "en"


@cache
def render_page(lang: str) -> str:
    """Return the page. It holds nothing about the model: its script reads that from the schema, with the token."""
    with using_language(lang):
        return template("addnorm.serving", "try.html").render(lang=lang, coverage=COVERAGE, formats=FORMATS)
