"""What a test needs from the machine. Without it the test skips, but in CI it fails.

A system that cannot have everything lists the programs and modules that it must have in PLANISH_TEST_HAS.
"""

import importlib
import os
import shutil

import pytest


def missing(reason, name=None):
    promised = os.environ.get("PLANISH_TEST_HAS")
    if os.environ.get("CI") and (name is None or promised is None or name in promised.split()):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def posix(what):
    """A mark, for a test that Windows cannot run."""
    return pytest.mark.skipif(os.name != "posix", reason=f"only POSIX has {what}")


def program(*names):
    """The path of the first of these that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    missing(f"{names[0]} is not on the PATH", names[0])


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing(f"{name} cannot be imported: {error}", name.partition(".")[0])


def hub_file(repo, name):
    """The local path of a file on the Hugging Face hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repo, name), str):
        return cached
    try:
        return hf_hub_download(repo, name)
    except Exception as error:
        missing(f"{repo}/{name} cannot be downloaded: {error}")
