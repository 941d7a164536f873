"""A notice in Slack's Block Kit. Users' words go into rich text, which Slack never reads as markup."""

from typing import Any

from nighttrain.results.notice import Fact, Item, Notice

Element = dict[str, Any]


def slack_blocks(notice: Notice) -> list[Element]:
    """A notice has few enough items, and short enough lines, for Slack's limits."""
    header = {"type": "header", "text": {"type": "plain_text", "text": notice.title}}
    links = [part for label, url in notice.links.items() for part in (_text("  ·  "), _link(label, url))][1:]
    footer = [{"type": "plain_text", "text": line, "emoji": False} for line in notice.footer.splitlines()]
    return [
        header,
        *map(_item, notice.items),
        *([{"type": "rich_text", "elements": [_section(links)]}] if links else []),
        {"type": "context", "elements": footer},
    ]


def _item(item: Item) -> Element:
    parts = [_section([_text(item.heading) | {"style": {"bold": True}}])]
    if item.error:
        parts.append({"type": "rich_text_preformatted", "elements": [_text(item.error)]})
    if item.facts:
        parts.append({"type": "rich_text_list", "style": "bullet", "elements": [*map(_fact, item.facts)]})
    return {"type": "rich_text", "elements": parts}


def _fact(fact: Fact) -> Element:
    if not fact.url:
        return _section([_text(f"{fact.label}: {fact.text}")])
    return _section([_link(fact.label, fact.url), *([] if fact.text == fact.url else [_text(f" {fact.text}")])])


def _section(elements: list[Element]) -> Element:
    return {"type": "rich_text_section", "elements": elements}


def _text(text: str) -> Element:
    return {"type": "text", "text": text}


def _link(label: str, url: str) -> Element:
    return {"type": "link", "url": url, "text": label}
