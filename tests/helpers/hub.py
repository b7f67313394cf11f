"""Files of the Hugging Face hub, from its cache if they are there."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.helpers.needs import missing


def fetch(repository, name):
    for offline in (True, False):
        try:
            return Path(hf_hub_download(repository, name, local_files_only=offline))
        except Exception as error:  # The hub's client has no common base for its errors.
            cause = error
    return missing(f"cannot fetch {name} of {repository}: {cause}")
