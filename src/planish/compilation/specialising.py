"""Settles the request for one set of feeds beforehand, for the commands that look inside a compilation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from planish.base.errors import NeedsValuesError, UnsupportedError
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.runtime.signature import Signature


def declared_inputs(frontend: Frontend, request: Request) -> Mapping[str, Declared]:
    """The inputs of the graph, or those that the model states if it cannot be built yet."""
    try:
        return Signature.of(frontend.build(request)).inputs
    except NeedsValuesError:
        return frontend.declared(request)[0]


def specialised(frontend: Frontend, request: Request, feeds: Mapping[str, Any]) -> Request:
    """The request with those values and shapes of the feeds that the model cannot be built without."""
    signature = Signature(declared_inputs(frontend, request), {})
    arrays = dict(zip(signature.inputs, signature.arrays(feeds)))
    while True:
        try:
            frontend.build(request)
            return request
        except NeedsValuesError as needs:
            values = {name: arrays.pop(name) for name in sorted(needs.values & arrays.keys())}
            shapes = sorted(needs.shapes & arrays.keys())
            types = {name: Declared(signature.inputs[name].dtype, arrays[name].shape) for name in shapes}
            if not values and types.items() <= request.types.items():
                raise UnsupportedError(str(needs)) from None
            request = replace(request, weights={**request.weights, **values}, types={**request.types, **types})
