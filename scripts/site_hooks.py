"""What mkdocs.yml adds to MkDocs and mkdocstrings, so that pages and docstrings read well outside the site too."""

import re

import griffe

PACKAGES = ("torchshape", "torchshape.functional", "torchshape.proteins", "torchshape.studies")


def on_page_markdown(markdown, page, **_):
    """A link to a file outside docs/ works on a git host. The site lacks that file, and gives its path instead."""
    upwards = re.escape("../" * (page.file.src_uri.count("/") + 1))

    def with_path(link):
        text, path = link.groups()
        return text if path.rstrip("/") in text else f"{text} (`{path}` in the repository)"

    return re.sub(rf"\[([^\]]+)\]\({upwards}([^)#]+)[^)]*\)", with_path, markdown)


def as_markdown(text, public_names):
    def link(role):
        meant = [name for name in public_names if f".{name}".endswith(f".{role[1]}")]
        short = role[1].removeprefix("torchshape.").removeprefix("functional.")
        return f"[`{short}`][{meant[0]}]" if meant else f"`{short}`"

    text = re.sub(r":\w+:`~?([\w.]+)`", link, text)
    text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.M)
    # An entry of "Args:" may name several. After an ordinary space, griffe would take the rest for a type.
    return re.sub(r"^    \w+(, \w+)+:", lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), text, flags=re.M)


def spell_out_keywords(metric):
    """Show the keywords that a metric hands on to its bases, short of those that all metrics take."""
    bases = [base for base in metric.mro() if base.name != "GeometryMetric" and "__init__" in base.members]
    parameters = list(metric.members["__init__"].parameters)
    if parameters[-1].kind is not griffe.ParameterKind.var_keyword:
        return
    for base in bases:
        known = {parameter.name for parameter in parameters}
        keywords = [p for p in base.members["__init__"].parameters if p.kind is griffe.ParameterKind.keyword_only]
        parameters[-1:-1] = [keyword for keyword in keywords if keyword.name not in known]
    metric.members["__init__"].parameters = griffe.Parameters(*parameters)


def list_fields(result):
    fields = ", ".join(f"`{name}`" for name, member in result.members.items() if member.is_attribute)
    text = result.docstring.value if result.docstring else ""
    result.docstring = griffe.Docstring(f"{text}\n\nA named tuple of {fields}.", parent=result)


def defined_in(parent):
    yield parent
    for member in parent.members.values():
        if not member.is_alias:
            yield from defined_in(member)


class Docstrings(griffe.Extension):
    def on_package(self, *, pkg, **_):
        public_names = [f"{name}.{export}" for name in PACKAGES for export in pkg.modules_collection[name].exports]
        for item in defined_in(pkg):
            if item.docstring:
                item.docstring.value = as_markdown(item.docstring.value, public_names)
            if item.is_class and "__init__" in item.members:
                spell_out_keywords(item)
            if item.is_class and "NamedTuple" in map(str, item.bases):
                list_fields(item)
            if item.is_function:
                item.overloads = None
