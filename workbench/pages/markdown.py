"""A model's Markdown as markup that fetches nothing, runs nothing and leads nowhere."""

from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_LONGEST = 30_000  # characters; a longer text is shown as it is


def rendered(text: str, length: int) -> tuple[Markup, Markup] | None:
    """The blocks that begin within about `length` characters, and the rest."""
    if len(text) > _LONGEST or text.lstrip().startswith(("{", "[{")):
        return None
    parser, size = _parser(), 0
    tokens = parser.parse(text)
    split = len(tokens)
    for at, token in enumerate(tokens):
        if size > length and token.level == 0 and token.nesting >= 0:
            split = min(split, at)
        size += len(token.content)
        if token.tag in ("h1", "h2", "h3"):  # those are the page's own
            token.tag = "h4"
        token.attrs.pop("style", None)  # a table's alignment, which the content security policy forbids
    if any(token.level >= parser.options["maxNesting"] - 1 for token in tokens):  # the parser drops what is deeper
        return None
    first, rest = (parser.renderer.render(part, parser.options, {}) for part in (tokens[:split], tokens[split:]))
    return Markup(first), Markup(rest)


def _link_end(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """A reply may have been steered to make a link, so the reader sees its address and cannot click it."""
    opening = next(token for token in map(tokens.__getitem__, range(at, -1, -1)) if token.type == "link_open")
    return "" if opening.markup == "autolink" else f' <span class="muted">({escape(str(opening.attrs["href"]))})</span>'


def _image(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    words = " ".join(filter(None, (tokens[at].content, str(tokens[at].attrs["src"])[:200])))
    return f'<span class="muted">[image: {escape(words)}]</span>'


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("reference")  # it would hide its lines
    parser.add_render_rule("link_open", lambda *_: "")
    parser.add_render_rule("link_close", _link_end)
    parser.add_render_rule("image", _image)
    return parser
