"""Find images that are one picture: recompressed, resized, lightly cropped or brightened.

An index proposes pairs whose coarse layout is alike. A pair is then laid one over the other, and
counts only if no small patch differs. That last test tells a copy from another object on the same
background, which a hash of the whole image cannot.
"""

from collections.abc import Callable, Iterator
from itertools import product

import faiss
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 32  # of a thumbnail
WAVES = 7  # cosines each way in an outline
ZOOMS = (1.0, 0.85)  # the middle of an image is looked up too, to find its crops
NEIGHBOURS = 24
CELL, PROBES = 64, 10  # images in a cell of the index, and the cells that a search opens
SAME, ALIKE = 0.01, 0.5  # squared distances between outlines
STANDS_OUT = 0.5  # an alike pair's distance, over that of the last neighbour
ROUNDS, MAX_FAILURES = 6, 2
SURE, MAX_MISMATCH = 0.06, 0.45  # of the worst patch, over the image's contrast
RIVAL_SHARE = 0.27  # between those, a copy's mismatch over that with the last neighbour
PATCHES, BLUR = 16, 0.9  # each way in a comparison, and their spread in a thumbnail's pixels
MAX_SHIFT = 0.2  # of the side, at either edge
BLANK = 1.0  # the spread of grey levels below which a thumbnail shows nothing

Thumbnails = Callable[[np.ndarray], np.ndarray]  # numbers to uint8 [count, SIDE, SIDE, 3]

_PLACES = np.arange(SIDE, dtype=np.float32)
_ALONG = np.linspace(0, 1, PATCHES, dtype=np.float32)
_STILL = np.zeros((1, 2, 2), np.float32)
_THIRDS = np.full(3, 1 / 3, np.float32)


def thumbnail(image: Image.Image) -> bytes:
    """Of an RGB image at its own size, so that groups do not depend on `data.image_size`."""
    return image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2).tobytes()


def near_copies(thumbnails: Thumbnails, count: int) -> np.ndarray:
    """A number for each image, which it shares with its near-copies. A blank image gets -1."""
    outlines = np.concatenate([_outlines(thumbnails(part)) for part in _batches(np.arange(count))])
    shown = outlines[:, 0].any(1)
    pairs, rivals = _alike(outlines, np.flatnonzero(shown))
    excess = np.full(len(pairs), np.inf)  # a checked pair's mismatch, over what it is allowed
    firsts, seconds = pairs.T  # named, as mypy takes half a minute over deeply nested indexing
    groups = np.arange(count)
    # Each round checks one pair a group, so a picture with many copies costs no more than them.
    for _ in range(ROUNDS):
        checked = np.isfinite(excess)
        failures = np.bincount(firsts[checked & (excess > 1)], minlength=count)
        apart = groups[firsts] != groups[seconds]
        due = np.flatnonzero(apart & ~checked & (failures[firsts] < MAX_FAILURES))
        _, one_a_group = np.unique(groups[firsts[due]], return_index=True)
        due = due[one_a_group]
        _, one_way = np.unique(np.sort(pairs[due]), axis=0, return_index=True)
        due = due[one_way]
        for part in _batches(due):
            excess[part] = _excess(thumbnails, pairs[part], rivals[part])
        groups = _join(count, pairs, excess)
    return np.where(shown, groups, -1)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, which those that `[pairs, 2]` link have in common."""
    graph = coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return connected_components(graph, directed=False)[1]


def _batches(items: np.ndarray, size: int = 128) -> Iterator[np.ndarray]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _outlines(thumbnails: np.ndarray) -> np.ndarray:
    """`[images, zooms, waves]`: unit vectors, whatever the brightness. Zero for a blank image."""
    grey = (thumbnails.astype(np.float32) @ _THIRDS)[:, None]
    places = ((_PLACES + 0.5) / SIDE - 0.5) / np.array(ZOOMS)[:, None, None] + 0.5
    share = np.clip((0.5 - abs(places - 0.5)) * SIDE + 0.5, 0, 1)  # of a pixel, inside the zoom
    cosines = (np.cos(np.pi * np.arange(WAVES)[:, None] * places) * share).astype(np.float32)
    # A photo's waves weaken with their frequency, so the finer ones are weighted up.
    weights = np.sqrt(np.hypot(*np.indices((WAVES, WAVES), np.float32)))
    waves = cosines @ (grey - grey.mean((2, 3), keepdims=True)) @ cosines.mT * weights
    waves = waves.reshape(len(grey), len(ZOOMS), -1)
    waves /= np.linalg.norm(waves, axis=2, keepdims=True) + 1e-6
    return waves * (grey.std((2, 3)) >= BLANK)[..., None]


def _alike(outlines: np.ndarray, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[pairs, 2]` that may be copies, the likeliest first, with their last neighbours, or -1."""
    if len(shown) < 2:
        return np.zeros((0, 2), int), np.zeros(0, int)
    # Images at even steps are the cells' centres, so that nothing is drawn at random.
    centres = faiss.IndexHNSWFlat(WAVES**2, 16)
    for centre in outlines[shown[::CELL], :1]:  # one at a time, or threads would race to link them
        centres.add(centre)
    index = faiss.IndexIVFFlat(centres, WAVES**2, centres.ntotal)
    index.is_trained, index.nprobe = True, PROBES
    index.add_with_ids(outlines[shown, 0], shown)
    found = []
    for part, zoom in product(_batches(shown, 2048), range(len(ZOOMS))):
        distances, others = index.search(outlines[part, zoom], NEIGHBOURS)
        if zoom == 0:
            last = np.maximum((others >= 0).sum(1) - 1, 0)
            rivals = others[np.arange(len(part)), last]
            room = np.minimum(distances[:, -1:], 4)
        stands_out = distances < np.minimum(STANDS_OUT * room, ALIKE)
        rows, columns = np.nonzero((stands_out | (distances < SAME)) & (others != part[:, None]))
        rival = np.where(stands_out[rows, columns], rivals[rows], -1)
        found.append((part[rows], others[rows, columns], distances[rows, columns], rival))
    first, second, distance, rival = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(distance, kind="stable")
    return np.stack([first, second], 1)[order], rival[order]


def _excess(thumbnails: Thumbnails, pairs: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Each pair's mismatch, over the most that a copy may have."""
    first, allowed = thumbnails(pairs[:, 0]), np.where(rivals < 0, SURE, MAX_MISMATCH)
    mismatch = _mismatch(first, thumbnails(pairs[:, 1]), allowed)
    # On a common background, different images differ little, so a copy must differ less.
    if (unsure := (mismatch > SURE) & (mismatch <= allowed)).any():
        usual = _mismatch(first[unsure], thumbnails(rivals[unsure]), mismatch[unsure] / RIVAL_SHARE)
        allowed[unsure] = np.clip(RIVAL_SHARE * usual, SURE, MAX_MISMATCH)
    return mismatch / allowed


def _mismatch(first: np.ndarray, second: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """The worst patch's difference at the best crop and brightness. Above `limit` it is rough."""
    pair = np.stack([first, second]).transpose(0, 1, 4, 2, 3).astype(np.float32, order="C")
    # The brighter may have lost its highlights, so it is the one to explain by the other.
    means = pair.mean((2, 3, 4), keepdims=True)
    first, second = np.where(means[0] > means[1], pair, pair[::-1])
    edges, left = _align(first.mean(1, keepdims=True), second.mean(1, keepdims=True))
    mismatch = abs(left).max((1, 2, 3)) / 3  # most pairs fail even so, blurred and grey
    if (close := mismatch <= limit).any():
        first = _resampled(first[close], _STILL, BLUR)[0]
        second, inside = _resampled(second[close], edges[close], BLUR)
        # A curve, since brightening bends the scale or cuts off its top.
        curve = [np.ones_like(second), second, *(np.maximum(second, at) for at in (0, 0.7, 1.4))]
        left = _fit(curve, first, inside)[1]
        mismatch[close] = np.sqrt((left**2).mean(1).max((1, 2)))
    return mismatch


def _align(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By Lucas and Kanade's method: how far each axis's two ends move, and what still differs."""
    edges = _STILL.repeat(len(fixed), 0)
    for blur in (2.5, 1.5, 1.2, 1.2):
        target = _resampled(fixed, _STILL, blur)[0]
        moved, inside = _resampled(moving, edges, blur)
        down, across = np.gradient(target + moved, 2 * (SIDE - 1) / (PATCHES - 1), axis=(2, 3))
        slopes = [down, down * _ALONG[:, None], across, across * _ALONG]
        factors, left = _fit([*slopes, moved, np.ones_like(moved)], target, inside)
        edges += factors[:, :4].reshape(-1, 2, 2).cumsum(2)
        edges = edges.clip(-MAX_SHIFT * SIDE, MAX_SHIFT * SIDE)
    return edges, left


def _resampled(images: np.ndarray, edges: np.ndarray, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """`[images, channels, PATCHES, PATCHES]` at unit contrast, and where that is not outside."""
    grid = _ALONG * (SIDE - 1)
    places = grid + edges[..., :1] * (1 - _ALONG) + edges[..., 1:] * _ALONG
    weights = np.exp(np.maximum((places[..., None] - _PLACES) ** 2 * (-0.5 / blur**2), -30))
    weights /= weights.sum(-1, keepdims=True)
    inside = (np.minimum(places, grid) >= 1) & (np.maximum(places, grid) <= SIDE - 2)
    moved = weights[:, :1] @ images @ weights[:, 1:].mT
    moved -= moved.mean((1, 2, 3), keepdims=True)
    moved /= np.sqrt((moved**2).mean((1, 2, 3), keepdims=True)) + BLANK
    return moved, inside[:, :1, :, None] & inside[:, 1:, None, :]


def _fit(
    terms: list[np.ndarray], target: np.ndarray, inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares for each image: the terms' factors, and what they leave of the target."""
    rows = np.stack([*terms, target], 1)
    rows *= inside[:, None].astype(np.float32)
    rows = rows.reshape(len(target), len(terms) + 1, -1)
    products = rows[:, :-1] @ rows.mT
    ridge = 1e-2 * np.eye(len(terms), dtype=np.float32)
    factors = np.linalg.solve(products[..., :-1] + ridge, products[..., -1:]).mT
    return factors[:, 0], (rows[:, -1:] - factors @ rows[:, :-1]).reshape(target.shape)


def _join(count: int, pairs: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Link the copies, but ask for ever closer ones where they chain into too large a group."""
    firsts, linked = pairs[:, 0], excess <= 1
    for limit in (0.7, 0.5, 0.3):
        groups = components(count, pairs[linked])
        sizes = np.bincount(groups)[groups]
        chained = sizes[firsts] > max(2 * NEIGHBOURS, count / 20)
        linked &= ~chained | (excess <= limit)
    return components(count, pairs[linked])
