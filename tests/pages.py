"""Reads the report and the console's pages without a browser."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

HOSTILE = "<img src=x><script>document.title='owned'</script>\"'>"
_VOID = ("meta", "link", "br", "wbr", "input", "img")


class Page(HTMLParser):
    """A page as a tree. It refuses one whose tags are not closed in order."""

    def __init__(self, html):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(html)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, dict(attributes))
        if tag in _VOID:
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag, f"</{tag}> in line {self.getpos()[0]}"

    def handle_data(self, data):
        self._builder.data(data)

    def all(self, path):
        return self.root.findall(f".//{path}")

    def texts(self, path):
        return [text_of(element) for element in self.all(path)]

    def text(self, name="main"):
        """The text of the element with this ID, or else with this tag. Empty if there is none."""
        return " ".join(self.texts(f"*[@id='{name}']") or self.texts(name))

    def rows(self, table):
        return self.texts(f"*[@id='{table}']//tbody/tr")


def text_of(element):
    return " ".join(" ".join(element.itertext()).split()).replace("\N{MINUS SIGN}", "-")
