"""Jitted methods behave as plain ones do."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import planish

X = np.float32([1, 2, 3])
jit = planish.jit(target="reference")


class Scale:
    def __init__(self, factor):
        self.factor = np.float32(factor)

    @jit
    def apply(self, x):
        return x * self.factor


class PlainOverride(Scale):
    def apply(self, x):
        return super().apply(x) + 1


class JittedOverride(Scale):
    @jit
    def apply(self, x):
        return super().apply(x) + 1


@pytest.mark.parametrize("kind", [PlainOverride, JittedOverride])
def test_an_override_reaches_its_parent_and_stays_in_force(kind):
    layer = kind(2)
    for _ in range(2):
        np.testing.assert_array_equal(layer.apply(X), X * 2 + 1)
        np.testing.assert_array_equal(super(kind, layer).apply(X), X * 2)
        np.testing.assert_array_equal(Scale.apply(layer, X), X * 2)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_reads_its_own_attributes(duplicate):
    first = Scale(2)
    first.apply(X)
    second = duplicate(first)
    second.factor = np.float32(4)
    np.testing.assert_array_equal([second.apply(X), first.apply(X)], [X * 4, X * 2])


def test_a_class_method_reads_its_own_class():
    class Parent:
        factor = 2

        @classmethod
        @jit
        def apply(cls, x):
            return x * cls.factor

    class Child(Parent):
        factor = 3

    np.testing.assert_array_equal([Parent.apply(X), Child.apply(X)], [X * 2, X * 3])


def test_programs_do_not_keep_their_object_alive():
    layer = Scale(2)
    layer.apply(X)
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None
