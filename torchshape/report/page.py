"""The report as one HTML file that needs no other."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import pandas as pd

from .figures import Picture

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: white; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem } figure { margin: 0 } img { max-width: 100% } figcaption, dt { color: #555 }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .5rem; text-align: right; border-bottom: 1px solid #ddd; font-size: .9rem }
th { overflow-wrap: normal; vertical-align: bottom } td { white-space: nowrap }
dl { display: grid; grid-template-columns: max-content auto; gap: .2rem 1.2rem } dd { margin: 0 }
"""


def _list(heading: str, items: Sequence[str]) -> str:
    entries = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f"<h2>{escape(heading)}</h2><ul>{entries}</ul>" if items else ""


def _table(heading: str, summary: pd.DataFrame) -> str:
    above = f"<h2>{escape(heading)}</h2>" if heading else ""
    return f'{above}<div class="scroll">{summary.to_html(index=False, border=0)}</div>'


def _figure(picture: Picture) -> str:
    title, source = escape(picture.title), f"data:image/png;base64,{b64encode(picture.png).decode()}"
    return (
        f'<h2>{title}</h2><figure id="{escape(picture.name)}"><img alt="{title}" src="{source}">'
        f"<figcaption>{escape(picture.caption)}</figcaption></figure>"
    )


def page(
    study: str,
    title: str,
    lead: str,
    findings: Sequence[str],
    summaries: Mapping[str, pd.DataFrame],
    pictures: Iterable[Picture],
    lists: Mapping[str, Sequence[str]],
    settings: Mapping[str, object],
) -> str:
    terms = "".join(f"<dt>{escape(name)}</dt><dd>{escape(str(value))}</dd>" for name, value in settings.items())
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{escape(title)}</title><style>{_STYLE}</style></head><body id="{escape(study)}">',
        f"<h1>{escape(title)}</h1>",
        *(f"<p><strong>{escape(line)}</strong></p>" for line in findings[:1]),
        *(f"<p>{escape(line)}</p>" for line in [*findings[1:], lead]),
        *(_table(heading, summary) for heading, summary in summaries.items()),
        *map(_figure, pictures),
        *(_list(heading, items) for heading, items in lists.items()),
        f"<h2>Settings</h2><dl>{terms}</dl></body></html>",
    ]
    return "\n".join(parts)
