"""MkDocs hooks that add the pages kept outside docs/, and the API reference.

Links are written to work in the repository. On the site they lead to the page made from the file.
"""

import base64
import json
import os
import pydoc
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

import bayeshmm as bh

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
RENAMED = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
# A fenced block comes first, so that nothing in one is taken for a link.
LINK = re.compile(r"^```.*?^```$|\]\((?!\w+:)(?P<path>[^)#\s]+)(?=[)#])", re.MULTILINE | re.DOTALL)
GALLERIES = {"notebooks": ("Notebooks", "*.ipynb"), "models": ("Scripts", "*.py")}

# Each page of the reference takes the names, from these parts of the package, that are still left.
REFERENCE = {
    "Models and data": ("hmm", "relatives", "data"),
    "Families": ("model.emissions",),
    "Transitions": ("model.dynamics",),
    "Terms and priors": ("model",),
    "Fits": ("results.fit", "results.estimate", "results.posterior", "results.variational"),
    "Results of queries": ("results.prediction", "results.states", "results.checks"),
    "Comparing models": ("workflows",),
    "Networks": ("network",),
    "NumPyro and JAX": ("distribution", "kernels"),
    "Files and trouble": ("",),
}
# Classes that calls return, so that their constructors are of no use. Most are not exported.
RETURNED = (
    "Fit",
    "Estimate",
    "Posterior",
    "Comparison",
    "results.variational.Variational",
    "results.prediction.forecast.Forecast",
    "results.prediction.predictive.Predictive",
    "results.states.stream.Stream",
    "results.checks.loo.Loo",
    "results.checks.evidence.Evidence",
    "results.checks.predictive.PredictiveCheck",
    "workflows.selection.Selection",
    "workflows.backtesting.Backtest",
    "workflows.learning.LearningCurve",
    "network.fit.NetworkFit",
)


def on_config(config):
    sections = {
        "reference/": [{"At a glance": "api.md"}, *map(_reference_uri, REFERENCE)],
        **{
            f"{folder}/": [{"Contents": _uri(ROOT / folder)}, *map(_uri, _gallery(folder))]
            for folder in GALLERIES
        },
    }
    for entry in config.nav:
        for title, target in entry.items():
            if isinstance(target, str):
                entry[title] = sections.get(target, target)


def on_files(files, config):
    def add(uri, content, inclusion=InclusionLevel.INCLUDED):
        if old := files.get_file_from_path(uri):
            files.remove(old)
        files.append(File.generated(config, uri, content=content, inclusion=inclusion))

    listed = [*DOCS.glob("*.md"), *(ROOT / name for name in (*RENAMED, "benchmarks/results.md"))]
    for folder in GALLERIES:
        listed += [ROOT / folder, *_gallery(folder)]
    # Whatever else those link to, such as a file of source code, joins the queue as a page.
    queue = list(listed)
    for source in queue:
        text, images = _markdown(source)
        text, targets = _relinked(text, source)
        add(_uri(source), text, InclusionLevel["INCLUDED" if source in listed else "NOT_IN_NAV"])
        for uri, image in images.items():
            add(uri, image)
        queue += [path for path in targets - set(queue) if path.suffix in (".md", ".py")]
    for title, text in _reference():
        add(_reference_uri(title), text)


def _gallery(folder):
    return sorted((ROOT / folder).glob(GALLERIES[folder][1]))


def _uri(path):
    """Where a file or folder of the repository stands on the site."""
    own = path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT)
    if path.is_dir():
        own /= "index.md"
    elif own.suffix in (".py", ".ipynb"):
        own = own.with_suffix(".md")
    return RENAMED.get(own.as_posix(), own.as_posix())


def _relinked(text, source):
    """The text with the site's links, and the files that they lead to."""
    targets = set()

    def relink(match):
        if not match["path"] or not (target := (source.parent / match["path"]).resolve()).exists():
            return match[0]  # If it is broken, MkDocs says so.
        targets.add(target)
        return "](" + os.path.relpath(_uri(target), Path(_uri(source)).parent)

    return LINK.sub(relink, text), targets


def _markdown(source):
    """The page for a file or folder, and its images by their places on the site."""
    if source.is_dir():
        # As on any page, links start from the folder that holds the source.
        lines = [f"- [{_title(path)}]({path.relative_to(ROOT)})" for path in _gallery(source.name)]
        about = f"These are in the repository's `{source.name}/` folder, ready to run."
        return "\n".join([f"# {GALLERIES[source.name][0]}\n\n{about}\n", *lines]), {}
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".ipynb":
        return _notebook(json.loads(text), Path(_uri(source)))
    if source.suffix == ".py":
        return f"# {source.name}\n\n`{source.relative_to(ROOT)}`\n\n{_fenced(text, 'python')}", {}
    return text, {}


def _title(path):
    """A notebook's heading, or the first line of a script's docstring."""
    text = _markdown(path)[0] if path.suffix == ".ipynb" else path.read_text(encoding="utf-8")
    return text.partition("\n")[0].strip('#". ')


def _fenced(text, language):
    return f"```{language}\n{text.rstrip()}\n```"


def _notebook(notebook, uri):
    """Its cells with their stored outputs. Nothing is run."""
    parts, images = [], {}
    for cell in notebook["cells"]:
        source = "".join(cell["source"])
        parts.append(_fenced(source, "python") if cell["cell_type"] == "code" else source)
        for output in cell.get("outputs", ()):
            stored = output.get("data") or {"text/plain": output["text"]}
            shown = {kind: "".join(lines) for kind, lines in stored.items()}
            if "image/png" in shown:
                image = uri.with_name(f"{uri.stem}_{len(images) + 1}.png")
                images[image.as_posix()] = base64.b64decode(shown["image/png"])
                parts.append(f"![The figure that the code above draws]({image.name})")
            elif "<table" in (html := shown.get("text/html", "")) and "<svg" not in html:
                # The theme styles only tables that have no class. xarray's icons mark its widget.
                html = re.sub(r"<style.*?</style>|(?<=<table)[^>]*", "", html, flags=re.DOTALL)
                parts.append(f'<div class="output">{html}</div>')
            else:
                parts.append(_fenced(shown["text/plain"], "text"))
    return "\n\n".join(parts), images


def _reference_uri(title):
    return f"reference/{title.lower().replace(' ', '-')}.md"


def _reference():
    """Each page's title and text."""
    paths = [f"bayeshmm.{name}" for name in (*bh.__all__, *RETURNED) if name != "kernels"]
    paths += [f"bayeshmm.kernels.{name}" for name in bh.kernels.__all__]
    homes = {path: pydoc.locate(path).__module__ for path in paths}
    for title, parts in REFERENCE.items():
        entries = []
        for part in parts:
            for path in [path for path in homes if homes[path].startswith(f"bayeshmm.{part}")]:
                entries.append(_entry(path))
                del homes[path]
        yield title, "\n\n".join([f"# {title}", *entries])


def _entry(path):
    """The mkdocstrings block for one name. A member is public if the manual names it."""
    own = pydoc.locate(path)
    page = "extending.md" if own is bh.Family else "api.md"
    code = re.findall(r"`([^`\n]+)`", (DOCS / page).read_text(encoding="utf-8"))
    names = sorted(set(re.findall(r"\b[a-z]\w*", " ".join(code))))
    options = {"filters": [f"^({'|'.join(names)})$"], "inherited_members": own is bh.Fit}
    if own.__module__.startswith("bayeshmm.model") and own is not bh.Family:
        options = {"members": False}  # A part of a model has only its arguments.
    if path.removeprefix("bayeshmm.") in RETURNED:
        options |= {"merge_init_into_class": False}
    return f"::: {path}\n    options: {json.dumps(options)}"
