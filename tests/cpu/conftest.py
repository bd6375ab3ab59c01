import pytest

from planish.targets.cpu.processor import processor_named, this_processor


def runnable_processors():
    """This one, and the narrower one that it can also run."""
    here, narrower = this_processor(), processor_named("x86-64-v3")
    return [None, *[narrower.name] * (narrower.features < here.features)]


@pytest.fixture(params=runnable_processors(), ids=lambda name: name or "native")
def cpu(request):
    return request.param
