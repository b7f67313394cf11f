"""``tvm_qcom.generate``."""

import os
from typing import TYPE_CHECKING, Any

from tvm_qcom import language
from tvm_qcom.artifact import Artifact, is_artifact
from tvm_qcom.compiler.options import BuildOptions
from tvm_qcom.device.model import Model, artifact_of, library_in, network_of
from tvm_qcom.errors import InputError
from tvm_qcom.language import stored
from tvm_qcom.language.checkpoint import Checkpoint
from tvm_qcom.language.decoder import TOP_K
from tvm_qcom.language.generation import Generation, Runner, Vocabulary, make_request
from tvm_qcom.language.sampling import Sampler
from tvm_qcom.tools.loading import load

if TYPE_CHECKING:
    from tvm_qcom.language.text import Prompt


def generate(
    model: Any,
    prompt: "Prompt",
    target: Any = None,
    *,
    raw: bool = False,
    max_tokens: int | None = None,
    temperature: float = 0.0,
    top_k: int = TOP_K,
    top_p: float = 1.0,
    seed: int = 0,
    **options: Any,
) -> Generation:
    """The reply of a language model to a prompt, or to a list of messages, piece by piece.

    ``model`` is what ``load`` takes, and then the ``options`` are those of ``load``. To compile and
    load a model only once for several prompts, give what ``load`` returns.

    >>> "".join(generate("smollm2.gguf", "What is the capital of France?"))  # doctest: +SKIP
    'The capital of France is Paris.'
    """
    sampler = Sampler(temperature, top_k, top_p, seed)
    is_path = isinstance(model, str | os.PathLike)
    if isinstance(model, Model):
        if idle := [*options, *(["target"] if target is not None else [])]:
            raise InputError(f"the model is already loaded, so {' and '.join(idle)} cannot apply")
        vocabulary = vocabulary_of_artifact(network_of(model).artifact, "the model")
    elif library_in(model) or (is_path and is_artifact(model)):
        name = os.fspath(model) if is_path else "the library"
        vocabulary = vocabulary_of_artifact(artifact_of(model), name)
    else:
        model = read_checkpoint(model)
        context = BuildOptions(context=options.get("context")).context
        vocabulary = vocabulary_of_checkpoint(model, context)
    request = make_request(vocabulary, prompt, raw, max_tokens, sampler)
    if isinstance(model, Model):
        return Generation(Runner(network_of(model)), request)
    loaded = load(model, target, **options)
    return Generation(Runner(network_of(loaded)), request, loaded.close)


def read_checkpoint(model: Any) -> Checkpoint:
    """Anything but a language model is an ``InputError``."""
    if language.is_language_model(model):
        return language.read(model)
    is_path = isinstance(model, str | os.PathLike)
    name = os.fspath(model) if is_path else f"a {type(model).__name__}"
    problem = "does not exist" if is_path and not os.path.lexists(model) else "is no language model"
    raise InputError(
        f"{name} {problem}. Give a GGUF file, a Hugging Face folder with its config.json, a "
        "Hugging Face name, or an artifact that was compiled from one."
    )


def vocabulary_of_checkpoint(checkpoint: Checkpoint, context: int | None) -> Vocabulary:
    size = checkpoint.config.vocabulary
    return Vocabulary(checkpoint.name, checkpoint.text, size, checkpoint.context(context))


def vocabulary_of_artifact(artifact: Artifact, name: str) -> Vocabulary:
    context, text = stored.read(artifact, name)
    (size,) = artifact.outputs[-1].shape
    return Vocabulary(name, text, size, context)
