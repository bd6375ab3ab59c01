"""TensorFlow's lists, which the converter leaves in a loop whose sizes are open. A list is its items, stacked."""

from planish import operators as ops
from planish.base.errors import UnsupportedError
from planish.frontends.tflite.registry import EmptyList, FirstItemError, Item, Operation, converter
from planish.ir.graph import Value


def _flex(*names: str) -> list[str]:
    return [f"FlexTensorList{name} (custom)" for name in names]


def _tensor(item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError("it takes a tensor, or a list whose items have a known shape")
    return item


@converter(*_flex("Reserve"))
def reserve(op: Operation, item_shape: Value, length: Value) -> EmptyList:
    return EmptyList(ops.read_size(length, at_least_zero=True), ops.current())


@converter(*_flex("FromTensor", "Stack"))
def as_it_is(op: Operation, items: Value, item_shape: Value) -> Value:
    return items


@converter(*_flex("GetItem"))
def get_item(op: Operation, items: Value, at: Value, item_shape: Value) -> Value:
    return ops.gather(items, [ops.reshape(at, ())])


@converter(*_flex("SetItem"), handles=True)
def set_item(op: Operation, items: Item, at: Item, item: Item) -> Value:
    item = _tensor(item)
    if isinstance(items, EmptyList):
        if items.graph is not ops.current():
            raise FirstItemError(items, item.type)
        items = items.filled(item.type)
    items = _tensor(items)
    item = ops.match_shape(item, items.shape[1:], "the item")
    return ops.scatter(items, [ops.reshape(_tensor(at), ())], item)
