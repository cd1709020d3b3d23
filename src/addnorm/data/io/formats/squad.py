"""Read SQuAD's JSON, versions 1.1 and 2.0: articles hold paragraphs, and paragraphs hold questions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from addnorm.core.errors import DataError
from addnorm.core.messages import Message, message

FORMAT = "SQuAD"


def squad_articles(content: Any) -> list[Any] | None:
    articles = content.get("data") if isinstance(content, dict) else content
    is_squad = isinstance(articles, list) and articles and isinstance(articles[0], dict) and "paragraphs" in articles[0]
    return articles if is_squad else None


def squad_records(articles: list[Any], path: Path) -> Iterator[dict[str, Any]]:
    """Yield one record per question. `answers` is empty if there is no answer, and None if the file does not say."""

    def field(holder: Any, name: str, kind: type, where: Message) -> Any:
        if not (isinstance(holder, dict) and isinstance(holder.get(name), kind)):
            id = "squad-no-list" if kind is list else "squad-no-text"
            raise DataError(message(id, path=path, where=where, key=name))
        return holder[name]

    for a, article in enumerate(articles, 1):
        for p, paragraph in enumerate(field(article, "paragraphs", list, message("squad-article", article=a)), 1):
            context = field(paragraph, "context", str, where := message("squad-paragraph", article=a, paragraph=p))
            for q, asked in enumerate(field(paragraph, "qas", list, where), 1):
                question = field(asked, "question", str, message("squad-question", paragraph=where, question=q))
                answers = [] if asked.get("is_impossible") in (True, "true", "True") else asked.get("answers")
                yield {"id": asked.get("id"), "question": question, "context": context, "answers": answers}
