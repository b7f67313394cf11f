"""The sections of an artifact that say how to turn text into its inputs: see docs/formats.md.

Each is a JSON file, and has the name under which an app gets it.
"""

import dataclasses
import json
from typing import TYPE_CHECKING

from tvm_qcom.artifact import Artifact
from tvm_qcom.errors import InputError
from tvm_qcom.language import needing_extra

if TYPE_CHECKING:
    from tvm_qcom.language.text import Text

_TOKENIZER, _SETTINGS = "tokenizer.json", "generation.json"
FILES = (_TOKENIZER, _SETTINGS)


def sections(context: int, text: "Text | None") -> dict[str, bytes]:
    if text is None:
        return {_SETTINGS: json.dumps({"context": context}).encode()}
    settings = {name: value for name, value in vars(text).items() if name != "tokenizer"}
    return {
        _TOKENIZER: text.tokenizer.to_str().encode(),
        _SETTINGS: json.dumps({"context": context, **settings}).encode(),
    }


def files(artifact: Artifact) -> dict[str, bytes]:
    """Those that it has. Other models have none."""
    return {name: artifact.sections[name] for name in FILES if name in artifact.sections}


def read(artifact: Artifact, name: str) -> tuple[int, "Text | None"]:
    """What ``sections`` was given. A later release may add settings, which are passed over."""
    with needing_extra():
        from tvm_qcom.language.text import Text, parse_tokenizer

    if _SETTINGS not in artifact.sections:
        raise InputError(f"{name} was not compiled from a language model")
    settings = json.loads(artifact.sections[_SETTINGS])
    if _TOKENIZER not in artifact.sections:
        return settings["context"], None
    settings["tokenizer"] = parse_tokenizer(artifact.sections[_TOKENIZER].decode())
    known = {field.name: settings[field.name] for field in dataclasses.fields(Text)}
    return settings["context"], Text(**known)
