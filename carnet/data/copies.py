"""Finding the copies of a picture, also those that were saved again or resized."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from PIL import Image

SIDE = 8  # a perceptual hash is a picture's mean brightness on a grid of this side
HASH_BYTES = SIDE * SIDE
DECODED_SIDE = 28  # pixels that a picture needs for a steady hash
PLAIN_SHARE = 0.6  # a picture is plain if this much of it is one shade, or an even gradient
# Copies differ by less than this share of their contrast, and this many grey levels on average.
CONTRAST_TOLERANCE, SHADE_TOLERANCE = 0.12, 6
SKETCH_BITS, SKETCH_TOLERANCE = 256, 32  # copies differ in about 10 at most
ORDERS, NEIGHBOURS = 24, 3
PROJECTED_AT_ONCE = 2**17  # pictures
_CORNERS = [row * SIDE + column for row in range(SIDE - 1) for column in range(SIDE - 1)]


def perceptual_hash(picture: Image.Image) -> bytes:
    """A block-mean hash. A plain picture gets one that matches only the very same pixels.

    Two charts, pages or drawings can differ by less than saving one of them again does.
    """
    grey = picture.convert("L")
    blocks = grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()
    shades = grey.histogram()
    commonest = shades.index(max(shades))
    background = sum(shades[max(0, commonest - 1) : commonest + 2]) / (grey.width * grey.height)
    bends = (blocks[n] - blocks[n + 1] - blocks[n + SIDE] + blocks[n + SIDE + 1] for n in _CORNERS)
    gradient = len([bend for bend in bends if -1 <= bend <= 1]) / len(_CORNERS)
    if max(background, gradient) > PLAIN_SHARE:
        return exact_hash(repr(picture.size).encode() + picture.tobytes())
    return blocks


def exact_hash(content: bytes) -> bytes:
    """As long as a perceptual hash, and near no other."""
    return hashlib.sha512(content).digest()


def picture_labels(digests: Sequence[Hashable], hashes: Sequence[bytes]) -> list[int]:
    """A number for each image, which its copies share."""
    distinct = list(dict.fromkeys(hashes))
    grids = np.frombuffer(b"".join(distinct), np.uint8).reshape(-1, SIDE, SIDE)
    near = _joined(len(distinct), _near_pairs(grids))
    label_of = dict(zip(distinct, near, strict=True))
    return shared_labels(digests, [label_of[each] for each in hashes])


def shared_labels(*columns: Sequence[Hashable]) -> list[int]:
    """One number for rows that are equal in any column, also by way of other rows. None is not."""
    pairs = []
    for column in columns:
        first: dict[Hashable, int] = {}
        pairs += [(first.setdefault(x, row), row) for row, x in enumerate(column) if x is not None]
    return _joined(len(columns[0]), (pair for pair in pairs if pair[0] != pair[1]))


def _joined(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Union-find: for each item, the first that the pairs connect it to."""
    parents = list(range(count))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for pair in pairs:
        low, high = sorted(map(root, pair))
        parents[high] = low
    return list(map(root, range(count)))


def _near_pairs(grids: np.ndarray) -> set[tuple[int, int]]:
    """In n log n time, by locality-sensitive hashing (Charikar, 2002).

    The signs of random projections are sorted in several orders of their bits. Near pictures are
    neighbours in some of them, and only neighbours are compared.
    """
    steps = [np.diff(grids.astype(np.float32), axis=axis) for axis in (1, 2)]
    edges = np.hstack([each.reshape(-1, SIDE * (SIDE - 1)) for each in steps])  # [n, 112]
    contrasts, random = np.linalg.norm(edges, axis=1), np.random.default_rng(0)
    directions = random.standard_normal((edges.shape[1], SKETCH_BITS), np.float32)
    parts = np.split(edges, range(PROJECTED_AT_ONCE, len(edges), PROJECTED_AT_ONCE))
    signs = np.concatenate([part @ directions > 0 for part in parts])
    sketches = np.packbits(signs, axis=1).view(np.uint64)  # [n, 4]
    pairs: set[tuple[int, int]] = set()
    for _ in range(ORDERS):
        bits = signs.take(random.permutation(SKETCH_BITS)[:64], axis=1)
        order = np.packbits(bits, axis=1).view(">u8").ravel().argsort()
        for gap in range(1, NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            alike = np.bitwise_count(sketches[a] ^ sketches[b]).sum(1) <= SKETCH_TOLERANCE
            a, b = a[alike], b[alike]
            limits = CONTRAST_TOLERANCE * np.minimum(contrasts[a], contrasts[b])
            near = np.linalg.norm(edges[a] - edges[b], axis=1) < limits
            near &= abs(grids[a].astype(np.int16) - grids[b]).mean((1, 2)) < SHADE_TOLERANCE
            pairs.update(zip(a[near].tolist(), b[near].tolist(), strict=True))
    return pairs
