"""Devices for tests: a real GPU where there is one, and a stand-in for everywhere."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from anatomyrt.arrays import CPU, Device
from anatomyrt.errors import InputError


class StandInGpu(Device):
    """Takes a GPU's branches with numpy, so it checks their logic but not CuPy."""

    is_gpu = True
    xp = SimpleNamespace(**vars(np), fuse=lambda function: function)
    scipy, to_host = CPU.scipy, CPU.to_host

    def __post_init__(self):
        """It needs no CUDA."""


class OnDevice(np.lib.mixins.NDArrayOperatorsMixin):
    """Like a CuPy array, it computes only with its own kind, and numpy cannot convert it."""

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __array__(self, *arguments, **options):
        raise TypeError("A device array was given to numpy.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _strictly(getattr(ufunc, method))(*arguments, **options)

    def __matmul__(self, other):
        return _strictly(operator.matmul)(self, other)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.wrapped, name)
        return _strictly(found) if callable(found) else _wrap(found)

    def __getitem__(self, key):
        return _wrap(self.wrapped[_unwrap(key)])

    def __setitem__(self, key, value):
        self.wrapped[_unwrap(key)] = _unwrap(value)

    def __len__(self):
        return len(self.wrapped)

    def __bool__(self):
        return bool(self.wrapped)

    def get(self):
        return np.array(self.wrapped)


def _wrap(value):
    """A reduction's result stays on the device too."""
    is_array = isinstance(value, np.ndarray | np.generic) or sparse.issparse(value)
    return OnDevice(value) if is_array else value


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A numpy array was given to the device.")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value.wrapped if isinstance(value, OnDevice) else value


def _strictly(function):
    def call(*arguments, **options):
        return _wrap(function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in options.items()}))

    return call


class _StrictModule:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return _strictly(getattr(self._module, name))

    def asarray(self, values, dtype=None):
        """The one way from the host to the device."""
        own = values.wrapped if isinstance(values, OnDevice) else np.array(values)
        return OnDevice(np.asarray(own, dtype))


class StrictGpu(Device):
    """A stand-in that also finds any array on the wrong side. It too is numpy, not CuPy."""

    is_gpu, xp = True, _StrictModule(np)

    def __post_init__(self):
        """It needs no CUDA."""

    def scipy(self, submodule):
        return _StrictModule(CPU.scipy(submodule))


def gpu_or_skip():
    try:
        return Device("cuda")
    except InputError:
        pytest.skip("There is no GPU, or CuPy is not installed.")
