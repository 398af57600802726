"""The inputs behind elastic.json. RandomState's stream is the same in every NumPy."""

import numpy as np

WIDTHS, PAIRS, POINTS = (2, 3, 16), 8, 100
# Whether the second curve is rotated, and by how much its pace varies at most.
CASES = {"fixed": (False, 0.6), "rotated": (True, 0.6), "rotated, slight warp": (True, 0.1)}


def related(width, seed, turned, unevenness=0.6):
    """A smooth curve, and a copy that is bent a little, runs at an uneven pace, and may be rotated."""
    random = np.random.RandomState(1000 * width + seed)
    waves = np.arange(1, 5)
    sines, cosines = random.randn(2, len(waves), width) / waves[:, None]
    bend = 0.15 * random.randn(len(waves), width) / waves[:, None]

    def at(times, sines):
        angles = np.pi * np.outer(times, waves)
        return np.sin(angles) @ sines + np.cos(angles) @ cosines

    times = np.linspace(0, 1, POINTS)
    cycles = random.randint(1, 3) * np.pi
    uneven = times + random.choice([-1, 1]) * random.uniform(0.5, 1) * unevenness * np.sin(cycles * times) / cycles
    rotation = np.linalg.qr(random.randn(width, width))[0]
    rotation[:, 0] *= np.sign(np.linalg.det(rotation))
    copy = at(uneven, sines + bend)
    return at(times, sines), copy @ rotation if turned else copy
