"""Renders a chat template in a process of its own, because the template comes with the model.

Jinja's sandbox keeps it from Python, and this process's limits from running or growing without end.
The arguments of ``render`` come as JSON on stdin. The text leaves as JSON on stdout, or the reason
for a failure on stderr.
"""

import datetime
import json
import resource
import signal
import sys
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_CPU_SECONDS, _MEMORY_BYTES = 2, 1 << 30
"""Real templates take under a tenth of either."""
_OWN_CHARACTERS, _COPIES = 1 << 20, 4
"""The text may have so many characters, beside so many copies of the variables."""


class _GenerationTag(Extension):
    """``{% generation %}`` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def render(template: str, variables: dict[str, Any]) -> str:
    """With the tags, the filter and the functions that Transformers gives to templates."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _raise_exception
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return sandbox.from_string(template).render(variables)


def main() -> None:
    request = sys.stdin.buffer.read()
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)  # Its signal, SIGPROF, ends the process.
    allowed, _ = resource.getrlimit(resource.RLIMIT_AS)
    if allowed == resource.RLIM_INFINITY or allowed > _MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        text = render(*json.loads(request))
    except MemoryError:
        sys.exit("it needs too much memory")
    except Exception as error:  # A template can raise anything.
        sys.exit(str(error))
    if len(text) > _OWN_CHARACTERS + _COPIES * len(request):
        sys.exit(f"it writes {len(text):,} characters, which is too many")
    json.dump(text, sys.stdout)


if __name__ == "__main__":
    main()
