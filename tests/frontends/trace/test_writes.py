"""Views and writes in traced functions."""

import copy

import numpy as np
import pytest
from support.numpy_fuzzer import check

import planish
from planish import ops


def numbers():
    return np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(("target", "seeds"), [("reference", range(200)), ("cpu", range(200, 215))])
def test_random_programs_do_what_numpy_does(target, seeds):
    ran = [check(seed, target) for seed in seeds]
    assert np.mean(ran) > 0.85


def test_a_view_as_another_type_shares_the_bits():
    def function(x):
        x.view(np.int32)[1:, ::2] ^= np.int32(-(2**31))
        return x.view("uint32") >> 23

    ours, theirs = numbers(), numbers()
    np.testing.assert_array_equal(planish.jit(function)(ours), function(theirs), strict=True)
    np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(planish.PlanishError, match="same size"):
        planish.jit(lambda x: x.view(np.int8))(ours)


def step(x, y):
    x += y
    return x * 2


def test_an_argument_is_changed_for_the_caller(tmp_path):
    planish.jit(step).compile(numbers(), numbers()).save(tmp_path / "step.planish")
    loaded = planish.load(tmp_path / "step.planish")
    for call in (planish.jit(step), loaded):
        x = numbers()
        np.testing.assert_array_equal(call(x, numbers()), numbers() * 4)
        np.testing.assert_array_equal(x, numbers() * 2)
    np.testing.assert_array_equal(loaded.run({"x": numbers(), "y": numbers()})["x.changed"], numbers() * 2)


def test_a_scalar_is_never_changed_and_an_array_without_axes_is():
    traced = planish.jit(step, target="reference")
    array = np.array(1, np.float32)
    assert traced(np.float32(1), 2) == traced(array, 2) == 6
    assert array == 3


def test_arguments_that_overlap_or_are_read_only_are_refused_and_left_alone():
    traced = planish.jit(step, target="reference")
    x = numbers()
    with pytest.raises(planish.PlanishError, match="share memory"):
        traced(x, x[::-1])
    np.testing.assert_array_equal(x, numbers())
    x.flags.writeable = False
    with pytest.raises(planish.PlanishError, match="can be written"):
        traced(x, numbers())


def test_another_name_sees_a_write_and_a_copy_does_not():
    def function(x):
        total = x * 2
        others = total, total[1], ops.asarray(total), ops.array(total), copy.copy(total), copy.deepcopy(total)
        total += 1
        return others

    found = planish.jit(function, target="reference")(numbers())
    before = numbers() * 2
    np.testing.assert_equal(found, (before + 1, before[1] + 1, before + 1, before, before, before))


def test_a_store_into_a_narrower_array_rounds():
    def function(x):
        half = np.zeros_like(x, np.float16)
        half[1:] = x[1:]
        half[0] += x[0]
        return half.astype(np.float32), x.astype("f2").astype("f4"), x[:1].sum(0, np.float16).astype("f4")

    x = numbers() / 7
    np.testing.assert_equal(planish.jit(function)(x), function(x))


WEIGHT = numbers()


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("w = ops.asarray(WEIGHT); w[0] = 1", "closes over"),
        ("w = WEIGHT; w += x", "ops.zeros"),
        ("w = np.zeros((3, 4)); w[0] = x[0]", "ops"),
        ("w = np.zeros(3); w[0] = x[0, 0]", "ops"),
        ("i = x.astype(int); i += x", "cannot hold a result of f32"),
        ("row = x[0]; row += x", "cannot hold a result"),
        ("np.diagonal(x)[0] = 1", "read-only"),
        ("planish.cond(x[0, 0], lambda: x.fill(1), lambda: None)", "from outside"),
        ("y = x.T * 2; flat = y.ravel(); flat[0] = 1; y + 1", "may not share memory"),
    ],
)
def test_writes_that_cannot_be_followed_are_refused(statement, said):
    def function(x):
        exec(statement, globals() | {"x": x})
        return x

    with pytest.raises(planish.PlanishError, match=said):
        planish.jit(function, target="reference")(numbers())
    np.testing.assert_array_equal(WEIGHT, numbers())


class Layer:
    def __init__(self):
        self.total = np.zeros(4, np.float32)
        self.inner = {"count": 0.0}
        self.cache = []
        self.last = None

    def add(self, x):
        self.total = self.total + x
        return self.total

    def add_inside(self, x):
        self.inner["count"] += x.sum()
        return x * self.inner["count"]

    def append(self, x):
        self.cache.append(x)
        return ops.concatenate(self.cache)

    def start_late(self, x):
        self.last = x if self.last is None else self.last + x
        return self.last

    def store(self, x):
        self.last = x * 2
        return self.last + 1


@pytest.mark.parametrize(
    ("method", "name"), [("add", "total"), ("add_inside", "count"), ("append", "cache"), ("start_late", "last")]
)
def test_state_in_an_object_is_refused_and_left_alone(method, name):
    layer = Layer()
    with pytest.raises(planish.PlanishError, match=f"keeps state in '{name}'"):
        planish.jit(getattr(layer, method), target="reference")(numbers())
    np.testing.assert_equal(vars(layer), vars(Layer()))


def test_state_in_a_closure_is_refused_and_left_alone():
    last = 0.0

    def remember(x):
        nonlocal last
        last = last + x
        return last

    with pytest.raises(planish.PlanishError, match="keeps state in 'last'"):
        planish.jit(remember, target="reference")(numbers())
    assert last == 0


def test_a_value_that_no_later_call_reads_may_be_stored():
    store = planish.jit(Layer().store, target="reference")
    for x in (numbers(), numbers()[0]):
        np.testing.assert_array_equal(store(x), x * 2 + 1)


def test_a_new_entry_of_an_argument_must_be_returned():
    def update(state, returns):
        state["h"] = state["h"] + 1
        return state if returns else state["h"] * 2

    traced = planish.jit(update, target="reference", static_argnames="returns")
    np.testing.assert_array_equal(traced({"h": numbers()}, True)["h"], numbers() + 1)
    with pytest.raises(planish.PlanishError, match=r"would not see the new 'state\.h'"):
        traced({"h": numbers()}, False)
