"""Turns view data into HTML pages. To add a page, put a template in `templates/pages/`:

    {% extends "layouts/base.html" %}
    {% import "parts/macros.html" as ui %}
    {% set title = name ~ ": ladder" %}
    {% set kind = "Ladder" %}
    {% set scripts = ["ladder.js"] %}      {# optional, from static/; no other script can run #}
    {% set styles = ["ladder.css"] %}      {# optional, from static/ #}
    {% set linked = true %}                {# optional: the page has its own folder among the store's reports #}
    {% block main %}
      <h1>{{ score.mean | percent }} on {{ score.cases | plural("case") }}</h1>
      <section><h2>Health checks</h2>{{ ui.checks(checks) }}</section>
    {% endblock %}

and call `write_page(folder / "ladder.html", "ladder.html", name=..., score=..., checks=...)`. Every value is escaped,
and a name that is not given is an error. Styles and scripts are inlined, so a page is one file.
"""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evalclimb.core.files import replacing
from evalclimb.core.messages.content import without_base64
from evalclimb.core.text import as_text, plural

from ..formats import FILTERS

_HERE = Path(__file__).parent


@cache
def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def _policy(scripts: list[str]) -> str:
    """Only the page's own scripts run, with those that they load from the report's folder. Nothing else loads."""
    hashes = [f"'sha256-{b64encode(sha256(_static(name).encode()).digest()).decode()}'" for name in scripts]
    allowed = " ".join([*hashes, "'strict-dynamic'"]) if hashes else "'none'"
    return (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {allowed}; "
        "base-uri 'none'; form-action 'none'"
    )


def sentence(text: str) -> Markup:
    """One of our own messages, with the names that it puts in backticks set as code."""
    parts = re.split(r"`([^`\n]+)`", text)
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


@cache
def environment() -> Environment:
    made = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,
    )
    functions = {function.__name__: function for function in (*FILTERS, as_text, plural, sentence, without_base64)}
    cast(dict[str, Any], made.filters).update(functions)
    cast(dict[str, Any], made.globals).update(functions, static=_static, policy=_policy)
    return made


def write_page(path: Path, template: str, /, **view: Any) -> Path:
    """Write one page, piece by piece, so that a page with many rows is never whole in memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = environment().get_template(f"pages/{template}").stream(view)
    stream.enable_buffering(2000)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as page:
        page.writelines(stream)
    return path


def replace_page(path: Path, template: str, /, **view: Any) -> Path:
    """Like `write_page`, for a page that others read or write meanwhile: they find the old one or the whole new one."""
    with replacing(path) as page:
        page.write(environment().get_template(f"pages/{template}").render(view).encode(errors="replace"))
    return path
