"""The README and the pages under docs/, parsed."""

import re
from dataclasses import dataclass, field

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from tests.support import ROOT


@dataclass
class Section:
    """A heading, and what stands between it and the next. Cells and prose keep their Markdown."""

    title: str
    nodes: list = field(default_factory=list)

    @property
    def anchor(self):
        return re.sub(r"[^\w -]", "", self.title.lower()).replace(" ", "-")

    @property
    def code(self):
        return [node.content for node in self.nodes if node.type == "code_inline"]

    @property
    def rows(self):
        """Of all its tables, each by the names of its columns."""
        found = []
        for table in (node for node in self.nodes if node.type == "table"):
            head, *body = ([cell.children[0].content for cell in row.children] for part in table for row in part)
            found += [dict(zip(head, row, strict=True)) for row in body]
        return found


class Page:
    def __init__(self, path, text=None):
        self.path, self.name = path, path.stem
        tokens = MarkdownIt().enable("table").parse(path.read_text() if text is None else text)
        self.nodes, self.sections = list(SyntaxTreeNode(tokens).walk()), [Section("")]
        for node in self.nodes:
            if node.type == "heading":
                self.sections.append(Section(node.children[0].content))
            self.sections[-1].nodes.append(node)

    @property
    def blocks(self):
        return [node for node in self.nodes if node.type in ("fence", "code_block")]

    @property
    def code(self):
        return [text for section in self.sections for text in section.code]

    @property
    def links(self):
        return [node.attrs.get("href") or node.attrs["src"] for node in self.nodes if node.type in ("link", "image")]

    def section(self, title):
        return next(each for each in self.sections if each.title == title)


def quoted(cell):
    return re.findall(r"`(.+?)`", cell)


PAGES = {path.stem: Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
