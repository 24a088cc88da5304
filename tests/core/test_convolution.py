import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from capsjax import native
from capsjax.convolution import convolve, dispatch, patches, winograd
from tests import reference
from tests.helpers import assert_close, normal

TOLERANCES = {"winograd": 2e-4, "patches": 2e-6}


def outputs_and_gradients(function, images, kernel):
    def both_ways(images, kernel):
        outputs, backward = jax.vjp(function, images, kernel)
        return outputs, backward(normal(*outputs.shape, seed=3))

    return jax.jit(both_ways)(images, kernel)


def direct(images, kernel, strides, padding):
    axes = "DHW"[-len(strides) :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    return lax.conv_general_dilated(images, kernel, strides, padding, dimension_numbers=layout)


@pytest.mark.parametrize("method", TOLERANCES)
@pytest.mark.parametrize(
    ("size", "kernel_size", "strides", "padding"),
    [
        ((20, 20), (9, 9), (2, 2), "VALID"),
        ((33, 23), (9, 9), (2, 2), "SAME"),
        ((17, 14), (5, 5), (1, 1), "SAME"),
        ((16, 12), (9, 2), (1, 3), "VALID"),
        ((1, 30), (1, 7), (1, 2), "SAME"),
        ((3, 3), (3, 3), (1, 1), "VALID"),
    ],
)
def test_same_values_and_gradients_as_lax(method, size, kernel_size, strides, padding):
    arrays = normal(16, *size, 3), normal(*kernel_size, 3, 4)
    ours = outputs_and_gradients(lambda *x: convolve(*x, strides, padding, method=method), *arrays)
    theirs = outputs_and_gradients(lambda *x: direct(*x, strides, padding), *arrays)
    assert_close(ours, theirs, TOLERANCES[method])


@pytest.mark.parametrize(
    ("method", "is_native"), [("winograd", True), ("patches", True), ("auto", False)]
)
@pytest.mark.parametrize(
    ("size", "kernel_size", "strides", "padding"),
    [
        ((21,), (5,), (2,), "SAME"),
        ((6, 5, 7), (3, 3, 2), (2, 1, 2), "SAME"),
        ((8, 4, 4), (2, 3, 1), (4, 1, 1), "VALID"),
    ],
)
def test_signals_and_volumes(method, is_native, size, kernel_size, strides, padding, monkeypatch):
    if not is_native:
        monkeypatch.setattr(native, "applies", lambda *_: False)
        monkeypatch.setattr(dispatch, "_compiled_convolve", dispatch._convolve)
    arrays = normal(2, *size, 3), normal(*kernel_size, 3, 4)
    ours = outputs_and_gradients(lambda *x: convolve(*x, strides, padding, method=method), *arrays)
    theirs = outputs_and_gradients(lambda *x: direct(*x, strides, padding), *arrays)
    assert_close(ours, theirs, 2e-4)
    assert_close(ours[0][1], reference.convolve(arrays[0][1], arrays[1], strides, padding), 2e-4)


def test_the_papers_layer_is_fast_by_default_and_exact_on_request():
    images, kernel = normal(32, 20, 20, 256), normal(9, 9, 256, 256)
    assert winograd.cost(images.shape, kernel.shape, (2, 2)) < patches.cost(
        images.shape, kernel.shape, (2, 2)
    )
    expected = direct(images, kernel, (2, 2), "VALID")
    fast, exact = (convolve(images, kernel, 2, method=method) for method in ("auto", "exact"))
    errors = [np.linalg.norm(x - expected) / np.linalg.norm(expected) for x in (fast, exact)]
    assert errors[0] < 2e-5
    assert errors[1] < 2e-6


def test_patches_of_a_large_batch_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr(patches, "_PATCH_NUMBERS", 1500)
    arrays = normal(7, 8, 8, 2), normal(3, 3, 2, 4)
    ours = outputs_and_gradients(lambda *x: patches.convolve(*x, (1, 1)), *arrays)
    assert_close(ours, outputs_and_gradients(lambda *x: direct(*x, (1, 1), "VALID"), *arrays))


@pytest.mark.parametrize("platform", ["cuda", "tpu", "cpu"])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_only_accelerators_get_the_convolution_instruction(platform, dimensions):
    arrays = normal(2, *[8] * dimensions, 2), normal(*[3] * dimensions, 2, 4)
    traced = jax.jit(convolve).trace(*arrays)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == (platform != "cpu")
    assert platform == "cpu" or ("custom_call" not in text and "concatenate" not in text)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_one_large_image_takes_no_more_memory_than_its_outputs(method):
    shapes = [jax.ShapeDtypeStruct(x, jnp.float32) for x in [(2048, 2048, 1), (9, 9, 1, 4)]]
    compiled = jax.jit(lambda *x: convolve(*x, method=method)).lower(*shapes).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes <= memory.output_size_in_bytes


def test_a_stride_may_be_numpys():
    arrays = normal(8, 8, 2), normal(3, 3, 2, 4)
    assert_close(convolve(*arrays, np.int64(2)), convolve(*arrays, 2))
    assert_close(convolve(*arrays, (np.int32(2), 1)), convolve(*arrays, np.array([2, 1])))


def test_batch_axes_types_and_forward_mode():
    images, kernel = normal(2, 3, 8, 8, 2), normal(3, 3, 2, 4)
    outputs, tangents = jax.jvp(
        lambda x: convolve(x, kernel, method="winograd"), (images,), (images,)
    )
    assert_close(tangents, outputs, 1e-4)
    assert_close(convolve(images[1, 2], kernel), outputs[1, 2], 1e-4)
    half = convolve(images.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16), method="winograd")
    assert half.dtype == jnp.bfloat16
    assert_close(half, outputs, 2e-2)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ((1, 8, 8, 3), {}, r"\(1, 8, 8, 3\) and \(3, 3, 2, 4\)"),
        ((1, 2, 8, 2), {}, "smaller than the kernel"),
        ((1, 8, 8, 2), {"method": "fft"}, "'fft'"),
        ((1, 8, 8, 2), {"padding": "full"}, "'full'"),
        ((1, 8, 8, 2), {"stride": 0}, "at least 1"),
        ((1, 8, 8, 2), {"stride": 1.5}, "must be whole"),
        ((1, 8, 8, 2), {"stride": (1, 2, 2)}, "each axis of a 2-D kernel"),
    ],
)
def test_wrong_arguments_are_shown(images, options, message):
    with pytest.raises(ValueError, match=message):
        convolve(normal(*images), normal(3, 3, 2, 4), **options)
