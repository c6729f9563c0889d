"""Spread independent work over the local devices."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, PartitionSpec

AXIS = "work"


def on_all_devices() -> AbstractContextManager[Any]:
    """A context in which batched fits and resamples are sharded, with the same numbers.

    Pass NumPy arrays inside it: a JAX array that is bound to one device cannot be spread.
    """
    devices = jax.local_devices()
    if len(devices) == 1:
        return nullcontext()
    return jax.set_mesh(jax.make_mesh((len(devices),), (AXIS,), (AxisType.Auto,), devices=devices))


def is_sharding() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().auto_axes


def sharded(batched: Callable[[Any], Any], inputs: Any) -> Any:
    """`batched(inputs)`, with the leading axis split over the devices of `on_all_devices`."""
    if not is_sharding():
        return batched(inputs)
    mesh = jax.sharding.get_abstract_mesh()
    count = len(jax.tree.leaves(inputs)[0])
    padded = jnp.arange(count + -count % mesh.shape[AXIS]) % count
    spec = PartitionSpec(AXIS)
    split = jax.shard_map(batched, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.tree.map(lambda x: x[:count], split(jax.tree.map(lambda x: x[padded], inputs)))
