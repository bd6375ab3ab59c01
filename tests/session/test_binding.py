import queue

import numpy as np
import pytest
from support.text_onnx import parsed

import planish
from planish import OrtValue

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(scope="module")
def session():
    text = """step (float[P,4] past, float[N,4] x) => (float[T,4] present, float[N,4] y) {
        present = Concat<axis=0>(past, x)  y = Neg(x) }"""
    return planish.InferenceSession(parsed(text))


def test_bound_memory_is_read_and_written_at_each_run(session):
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("past", "cpu", 0, np.float32, (0, 4), 0)
    binding.bind_input("x", "cpu", 0, 1, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("present")
    session.run_with_iobinding(binding)
    earlier = binding.get_outputs()[1]
    x += 1
    session.run_with_iobinding(binding)
    np.testing.assert_equal([y, *binding.copy_outputs_to_cpu(), earlier.numpy()], [-x, -x, x, X])


def test_a_value_that_is_input_and_output_grows_in_place(session):
    cache = OrtValue.ortvalue_from_shape_and_type((0, 4), np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    addresses = set()
    for step in range(4):
        binding.bind_cpu_input("x", X + step)
        session.run_with_iobinding(binding)
        addresses.add(cache._array.ctypes.data)
    assert len(addresses) == 1
    np.testing.assert_array_equal(cache.numpy(), np.concatenate([X + step for step in range(4)]))


def test_the_caller_s_array_shows_a_state_that_is_bound_both_ways(session):
    state = OrtValue.ortvalue_from_numpy(array := X.copy())
    binding = session.io_binding()
    binding.bind_cpu_input("past", X)
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for sign in (-1, 1, -1):
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(array, sign * X)


def test_bad_bindings(session):
    binding = session.io_binding()
    binding.bind_cpu_input("past", X)
    binding.bind_cpu_input("x", X)
    for action, message in [
        (lambda: binding.bind_cpu_input("pass", X), "did you mean 'past'"),
        (lambda: binding.bind_output("z"), "no output 'z'"),
        (lambda: binding.bind_output("y", "cuda"), "not on 'cuda'"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, (2, 4), 0), "at the address 0"),
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
    ]:
        with pytest.raises(planish.PlanishError, match=message):
            action()
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(np.zeros((3, 4), np.float32)))
    with pytest.raises(planish.PlanishError, match=r"'y' is float32\[2, 4\], but what is bound to it is float32\[3, 4"):
        session.run_with_iobinding(binding)


def test_values_in_and_out(session):
    value = OrtValue.from_dlpack(X.copy())
    value.update_inplace(2 * X)
    (y,) = session.run_with_ort_values(["y"], {"past": value, "x": value})
    assert (y.shape(), y.data_type(), y.element_type()) == ([2, 4], "tensor(float)", 1)
    np.testing.assert_array_equal(np.from_dlpack(y), -2 * X)


def test_run_async_calls_back_with_a_result_or_an_error(session):
    answers = queue.Queue()
    for feeds, want, error in (({"past": X, "x": X}, [-X], ""), ({"x": X}, [], "missing input: 'past' (f32[P,4])")):
        session.run_async(["y"], feeds, lambda *answer: answers.put(answer), "token")
        np.testing.assert_equal(answers.get(timeout=60), (want, "token", error))
