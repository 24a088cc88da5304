"""Procedural cars, each rendered from several viewpoints or under several lights.

A car is a body, a cabin and four wheels. In its own frame x points forwards and y up. Car `k` is
a function of `k` alone, so splits that share no numbers share no shapes.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.console import Bar
from capsjax.data.examples import Arrays
from capsjax.data.generated.rendering import Hits, cast, shade, turn
from capsjax.order import scramble

BACKGROUND = 0.9
VIEWS, AZIMUTH_ARC, ELEVATIONS = 5, 60.0, (10.0, 35.0)
LIGHTS, LIGHT_AZIMUTH, LIGHT_ELEVATIONS, STRENGTHS = 8, 70.0, (0.0, 60.0), (0.5, 1.5)
_EYES = (-0.5, 0.5)
_GROUND = -0.8
_SAMPLES = 2  # rays along each side of a pixel
_DRAWS, _CHUNK = 48, 50


class Car(NamedTuple):
    """Sizes in metres. `front` and `rear` are where the cabin meets the body."""

    half_length: Array
    half_width: Array
    wheel: Array
    axle: Array
    body_height: Array
    cabin_height: Array
    front: Array
    rear: Array
    windscreen_slope: Array
    back_slope: Array
    bonnet_drop: Array
    paint: Array

    @classmethod
    def drawn(cls, draws: Array) -> "Car":
        """A car from uniform `draws`: anything from a saloon to a pick-up or an estate."""
        lows = jnp.array([1.8, 0.75, 0.34, 0.58, 0.5, 0.45, 0.3, -0.97, 0.6, 0.1, 0.05, 0.45])
        highs = jnp.array([2.3, 0.95, 0.46, 0.68, 0.75, 0.7, 0.55, -0.4, 1.3, 1.1, 0.22, 0.8])
        car = cls(*(lows + (highs - lows) * draws[: len(lows)]))
        along = {name: getattr(car, name) * car.half_length for name in ("axle", "front", "rear")}
        return car._replace(**along)

    @property
    def waist(self) -> Array:
        """The height of the top of the body."""
        return _GROUND + 0.7 * self.wheel + self.body_height

    def planes(self) -> Array:
        """`[6, 12, 4]`: the body, the cabin and the wheels, as half-spaces."""
        length, width, waist = self.half_length, self.half_width, self.waist
        drop = self.bonnet_drop / (length - self.front)
        body = [
            [0, 1, 0, waist],
            [0, -1, 0, self.body_height - waist],
            [drop, 1, 0, waist + drop * self.front],
            [-1, 1, 0, length + waist - 0.1],
            *([end, 0, 0, length] for end in (1, -1)),
            *([0, 0, side, width] for side in (1, -1)),
            *([end, 0, side, length + width - 0.2] for end in (1, -1) for side in (1, -1)),
        ]
        cabin = [
            [0, 1, 0, waist + self.cabin_height],
            [0, -1, 0, 0.05 - waist],
            [1, self.windscreen_slope, 0, self.front + self.windscreen_slope * waist],
            [-1, self.back_slope, 0, self.back_slope * waist - self.rear],
            *([0, 0.3, side, width - 0.04 + 0.3 * waist] for side in (1, -1)),
        ]
        hub = _GROUND + self.wheel
        spokes = [(np.cos(angle), np.sin(angle)) for angle in np.arange(10) * np.pi / 5]
        wheels = [
            [
                *([x, y, 0, self.wheel + x * end * self.axle + y * hub] for x, y in spokes),
                [0, 0, side, width + 0.05],
                [0, 0, -side, 0.25 - width],
            ]
            for end in (1, -1)
            for side in (1, -1)
        ]
        return jnp.array([body, 2 * cabin, *wheels])

    def albedo(self, hits: Hits) -> Array:
        """Paint, with glass, lamps, a grille, tyres and hubcaps."""
        x, y, z = hits.points
        height = (y - self.waist) / self.cabin_height
        is_pillar = jnp.abs(x - (self.front + self.rear) / 2) < 0.07
        is_glass = (height > 0.12) & (height < 0.87) & ~is_pillar
        below_nose = self.waist - self.bonnet_drop - y
        on_nose = (x > self.half_length - 0.2) & (below_nose > 0.03) & (below_nose < 0.25)
        nose = jnp.where(jnp.abs(z) > 0.5 * self.half_width, 1.0, 0.2)
        from_hub = jnp.hypot(jnp.abs(x) - self.axle, y - _GROUND - self.wheel)
        wheel = jnp.where(from_hub < 0.5 * self.wheel, 0.85, 0.08)
        shell = jnp.where(is_glass, 0.15, jnp.where(on_nose, nose, self.paint))
        return jnp.where(hits.solid > 1, wheel, shell)


def stereo_views(numbers: np.ndarray, size: int) -> Arrays:
    """Each car from `VIEWS` directions within an arc, by two cameras whose images are channels.

    An example is `images` `[VIEWS, size, size, 2]`, and `frames` `[VIEWS, 3, 3]`, each the rotation
    from the car's frame to the cameras'.
    """
    return _rendered(functools.partial(_stereo_views, size), numbers)


def lit_views(numbers: np.ndarray, size: int) -> Arrays:
    """Each car from one three-quarter view, in the dark, under each of `LIGHTS` lights.

    An example is `images` `[LIGHTS, size, size, 1]`, and `frames` `[LIGHTS, 3, 3]`, each a scaled
    rotation whose last column is the light in the camera's frame.
    """
    return _rendered(functools.partial(_lit_views, size), numbers)


def _stereo_views(size: int, car: Car, draws: Array) -> dict[str, Array]:
    azimuths = 360 * draws[0] + AZIMUTH_ARC * draws[1 : 1 + VIEWS]
    frames = jax.vmap(turn)(azimuths, _between(ELEVATIONS, draws[-VIEWS:]))
    lamp, planes = 1.2 * turn(-30.0, -40.0)[:, 2], car.planes()

    def photograph(camera: tuple[Array, Array]) -> Array:
        frame, eye = camera
        hits = cast(planes, frame, _SAMPLES * size, eye)
        return _pixels(shade(hits, car.albedo(hits), lamp @ frame, BACKGROUND))

    images = lax.map(photograph, (jnp.repeat(frames, 2, 0), jnp.array(_EYES * VIEWS)))
    return {"images": jnp.moveaxis(images.reshape(VIEWS, 2, size, size), 1, -1), "frames": frames}


def _lit_views(size: int, car: Car, draws: Array) -> dict[str, Array]:
    view = turn(_between((-50.0, -25.0), draws[0]), _between((15.0, 25.0), draws[1]))
    hits = cast(car.planes(), view, _SAMPLES * size)
    across, up, power = draws[-3 * LIGHTS :].reshape(3, LIGHTS)
    frames = jax.vmap(turn)(LIGHT_AZIMUTH * (2 * across - 1), -_between(LIGHT_ELEVATIONS, up))
    frames *= _between(STRENGTHS, power)[:, None, None]
    albedo = car.albedo(hits)
    images = lax.map(lambda x: _pixels(shade(hits, albedo, x[:, 2] @ view, 0)), frames)
    return {"images": images[..., None], "frames": frames}


def _rendered(views: Callable[[Car, Array], dict[str, Array]], numbers: np.ndarray) -> Arrays:
    draws = np.stack([scramble(numbers, salt) for salt in range(_DRAWS)], 1) / 2.0**64
    padded = np.pad(draws, [(0, -len(draws) % _CHUNK), (0, 0)]).astype(np.float32)
    shape_draws = len(Car._fields)
    render = jax.jit(lambda x: lax.map(lambda row: views(Car.drawn(row), row[shape_draws:]), x))
    chunks = Bar(padded.reshape(-1, _CHUNK, _DRAWS), "Rendering", leave=False)
    parts = [jax.device_get(render(chunk)) for chunk in chunks]
    return Arrays(jax.tree.map(lambda *rows: np.concatenate(rows)[: len(numbers)], *parts))


def _between(bounds: tuple[float, float], draws: Array) -> Array:
    return bounds[0] + (bounds[1] - bounds[0]) * draws


def _pixels(samples: Array) -> Array:
    total = sum(samples[i::_SAMPLES, j::_SAMPLES] for i in range(_SAMPLES) for j in range(_SAMPLES))
    return jnp.round(total * (255 / _SAMPLES**2)).astype(jnp.uint8)
