"""Reads a page without a browser."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._words = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem != "style":
            self._words += data.split()

    @property
    def text(self):
        return " ".join(self._words)

    def values(self, attribute, of=None):
        return [attrs[attribute] for tag, attrs in self.elements if attribute in attrs and of in (None, tag)]
