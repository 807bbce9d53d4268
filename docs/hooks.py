"""MkDocs hooks, which make a site of pages that are written to be read on a code host too."""

import inspect
import json
import logging
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import sweep

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"

#: The target of a link that starts by going up a folder, and so may leave docs/.
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+")
REMOTE_RESOURCE = re.compile(r'<(?!a )\w+ [^>]*\b(?:src|href)="((?:\w+:)?//[^"]+)')
LANGUAGES = {".py": "python", ".yaml": "yaml", ".toml": "toml"}

# In strict mode, a warning to this logger fails the build.
log = logging.getLogger("mkdocs.hooks")


def on_config(config: MkDocsConfig) -> None:
    """Add the pages that mkdocs.yml does not name to the navigation."""
    sections = {title: pages for entry in config.nav for title, pages in entry.items()}
    experiments = sections["Reference"][sections["Reference"].index({"Experiments": []})]
    named = re.findall(r"[\w/-]+\.md", json.dumps(config.nav))
    for path in sorted(DOCS.rglob("*.md")):
        name = path.relative_to(DOCS).as_posix()
        if path.parent.name == "experiments":
            experiments["Experiments"].append({path.stem: name})
        elif name not in named:
            sections["How-to guides"].append(name)


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the changelog, and a page for every file or folder outside docs/ that is linked to."""
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    changelog = re.sub(r"\]\((?!\w+:|#)", "](../", changelog).replace("](../docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    linked = {
        outside_docs(file, link)
        for file in files.documentation_pages()
        for link in UPWARD_LINK.findall(file.content_string)
    }
    # A target that does not exist gets no page, so MkDocs reports the link as broken.
    for path in sorted(path for path in linked if path and path.exists()):
        files.append(File.generated(config, source_uri(path), content=source_page(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def relink(link: re.Match[str]) -> str:
        if not (path := outside_docs(page.file, link[0])):
            return link[0]
        return posixpath.relpath(source_uri(path), posixpath.dirname(page.file.src_uri) or ".")

    # A code host needs a bar in a table's code to be escaped, and MkDocs would show the backslash.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return UPWARD_LINK.sub(relink, markdown).replace("<!-- public names -->", public_names())


def on_post_page(html: str, page: Page, **_: object) -> None:
    for address in REMOTE_RESOURCE.findall(html):
        log.warning("%s loads %s. The site must work offline.", page.file.src_uri, address)


def outside_docs(file: File, link: str) -> Path | None:
    path = ((DOCS / file.src_uri).parent / link).resolve()
    return None if path.is_relative_to(DOCS) else path


def source_uri(path: Path) -> str:
    # MkDocs leaves out any folder whose name starts with a dot.
    return f"source/{path.relative_to(ROOT).as_posix().lstrip('.')}.md"


def source_page(path: Path) -> str:
    """A page that shows a file, a notebook's cells, or the source files of a folder."""
    parts = [f"# `{path.relative_to(ROOT).as_posix()}`"]
    if path.is_dir():
        for file in sorted(each for each in path.rglob("*") if each.suffix in LANGUAGES):
            parts += [f"## `{file.relative_to(path).as_posix()}`", listing(file)]
    elif path.suffix == ".ipynb":
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
            text = "".join(cell["source"])
            is_code = cell["cell_type"] == "code"
            parts.append(f"```python\n{text}\n```" if is_code else re.sub("^#", "##", text))
    else:
        parts.append(listing(path))
    return "\n\n".join(parts)


def listing(file: Path) -> str:
    return f"````{LANGUAGES.get(file.suffix, 'text')}\n{file.read_text(encoding='utf-8')}\n````"


def public_names() -> str:
    """An mkdocstrings directive for every name that sweep/__init__.pyi exports."""
    sections: dict[str, list[str]] = {"Functions": [], "Classes": []}
    for name in sorted(sweep.__all__):
        value = getattr(sweep, name)
        if not inspect.ismodule(value):
            sections["Classes" if name[0].isupper() else "Functions"].append(name)
            continue
        classes = inspect.getmembers(value, inspect.isclass)
        own = [each for each, kind in classes if kind.__module__ == value.__name__]
        members = getattr(value, "__all__", own)
        members = [each for each in members if each[0] != "_" and each not in sweep.__all__]
        sections[f"`sweep.{name}`"] = [f"{name}.{each}" for each in members]
    return "\n".join(
        f"## {title}\n\n" + "".join(f"::: sweep.{name}\n\n" for name in names)
        for title, names in sections.items()
    )
