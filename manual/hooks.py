"""MkDocs hooks. The site mirrors the repository's paths, so that one link works both there and on a Git host."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]


class Listing(File):
    """A file of `examples/`, shown as a page."""

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_the_theme = [file for file in files if file.src_dir != config.docs_dir]
    ours = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.*"), ROOT / "manual/site.css"]
    pages = [File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls) for path in ours]
    examples = [path for path in sorted(ROOT.glob("examples/*")) if path.suffix in (".py", ".yaml")]
    return Files([*of_the_theme, *pages, *(_listing(path, config) for path in examples)])


def _listing(path: Path, config: MkDocsConfig) -> File:
    name = str(path.relative_to(ROOT))
    text = f"# {name}\n\n````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````\n"
    return Listing.generated(config, name, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
