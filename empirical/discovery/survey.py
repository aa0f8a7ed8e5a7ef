"""Fitting a discovery on a sample, and applying it to any images. Both are cached by the images' content."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load, save

from empirical.data.cache import cached, in_parallel
from empirical.data.depth import Picture, white_for
from empirical.data.image_sets import Images, ImageSet
from empirical.data.reading import BrokenImage
from empirical.data.sampling import generator, sample
from empirical.discovery.appearance import appearance, describe
from empirical.discovery.environments import Axes, Environments, Looks
from empirical.discovery.objects import GRID, ObjectFinder, Regions, given_scores, removable, surroundings
from empirical.fingerprint import fingerprint
from empirical.progress import progress

REVISION = 5  # raise it when the same images would give another discovery, or other edited images
SIDE = 14 * GRID  # pixels that the backbone sees
SAMPLE, FINDER_SAMPLE = 1000, 300  # images that the environments are fitted on, and the object finder
BATCH = 64

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Survey:
    """What a discovery says of some images."""

    env: np.ndarray
    scores: np.ndarray  # n x GRID x GRID: about 1 on the object and 0 off it


@dataclass(frozen=True, eq=False)
class Discovery:
    key: str
    separable: bool  # can the object be removed from most images?
    descriptions: tuple[str, ...]  # of each environment, the largest first
    finder: ObjectFinder
    environments: Environments
    regions: Regions
    device: str
    seen: dict[bytes, tuple[int, np.ndarray]] = field(default_factory=dict)  # so that no image is embedded twice

    def survey(self, images: Images) -> Survey:
        given, identities = _given(images, self.regions), _identities(images)

        def make() -> Arrays:
            first = {identity: row for row, identity in reversed(list(enumerate(identities)))}
            new = np.array(sorted(row for identity, row in first.items() if identity not in self.seen), np.int64)
            for rows, pixels, tokens in _embedded(images, new, self.device, "Assigning environments"):
                scores = _scores(self.finder, tokens, rows, given)
                env = self.environments.assign(_looks(pixels, tokens, scores, images.sizes()[rows], self.separable))
                self._remember([identities[row] for row in rows], env, scores)
            env, scores = map(np.array, zip(*(self.seen[identity] for identity in identities), strict=True))
            return {"env": env, "scores": scores}

        found = _cached_arrays(f"survey-{fingerprint(self.key, _content(images), given)}", make)
        self._remember(identities, found["env"], found["scores"])
        return Survey(**found)

    def _remember(self, identities: list[bytes], env: np.ndarray, scores: np.ndarray) -> None:
        self.seen.update(zip(identities, zip(env.tolist(), scores, strict=True), strict=True))


def discover(labelled: ImageSet, regions: Regions | None = None, device: str = "auto") -> Discovery:
    """Fit on a sample of the images, with equally many of each class as far as there are. Only `y` is read."""
    chosen = evenly(labelled.y, SAMPLE, "discovery")
    images, y = replace(labelled.images, rows=labelled.images.rows[chosen]), labelled.y[chosen]
    given = _given(images, regions or {})
    key = fingerprint(REVISION, _content(images), y, given)
    fitted = _cached_arrays(f"discovery-{key}", lambda: _fit(images, y, given, device))

    def part(prefix: str) -> Arrays:
        return {name.removeprefix(prefix): array for name, array in fitted.items() if name.startswith(prefix)}

    discovery = Discovery(
        key=key,
        separable=bool(fitted["separable"][0]),
        descriptions=tuple(fitted["descriptions"].tobytes().decode().splitlines()),
        finder=ObjectFinder(**part("finder.")),
        environments=Environments(axes=Axes(**part("axes.")), **part("environments.")),
        regions=regions or {},
        device=device,
    )
    discovery._remember(_identities(images), fitted["env"], fitted["scores"])
    return discovery


def evenly(strata: np.ndarray, most: int, *purpose: object) -> np.ndarray:
    """Up to `most` random rows, in order, taken from each stratum in turn.

    >>> np.bincount(np.repeat([0, 1], [90, 3])[evenly(np.repeat([0, 1], [90, 3]), 10)])
    array([7, 3])
    """
    shuffled = generator(*purpose).permutation(len(strata))
    order = np.argsort(strata[shuffled], kind="stable")
    ordered = strata[shuffled][order]
    turn = (np.arange(len(strata)) - np.searchsorted(ordered, ordered))[np.argsort(order)]
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:most]])


def _fit(images: Images, y: np.ndarray, given: dict[int, np.ndarray], device: str) -> Arrays:
    everything = np.arange(len(images))
    batches = _embedded(images, everything, device, "Finding objects and environments")
    _, pixels, tokens = map(np.concatenate, zip(*batches, strict=True))
    finder = ObjectFinder.fit(tokens[sample(len(tokens), FINDER_SAMPLE, "finder")])
    scores = _scores(finder, tokens, everything, given)
    separable = bool(np.mean(list(map(removable, scores))) >= 0.5)
    looks = _looks(pixels, tokens, scores, images.sizes(), separable)
    # Where no object can be told from its surroundings, the scene is the class, and would only give the classes back.
    environments = Environments.fit(looks, y, use_scene=separable)
    env = environments.assign(looks)
    descriptions = [describe(env == each, looks.statistics, looks.edges) for each in range(env.max() + 1)]
    parts = {"finder": finder, "axes": environments.axes, "environments": environments}
    return {
        "separable": np.array([separable]),
        "descriptions": np.frombuffer("\n".join(descriptions).encode(), np.uint8),
        "env": env,
        "scores": scores,
        **{f"{part}.{name}": array for part in parts for name, array in vars(parts[part]).items() if name != "axes"},
    }


def _embedded(
    images: Images, rows: np.ndarray, device: str, title: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of rows, with their pixels and their tokens."""
    with progress(title, len(rows)) as advance:
        for start in range(0, len(rows), BATCH):
            from empirical.discovery import backbone

            batch = rows[start : start + BATCH]
            pixels = _pixels(images, batch)
            yield batch, pixels, backbone.tokens(pixels, device)
            advance(len(batch))


def _pixels(images: Images, rows: np.ndarray) -> np.ndarray:
    originals, rows = images.originals, images.rows[rows]
    try:
        return np.stack(in_parallel(lambda index: for_backbone(originals.open(rows[index])), len(rows)))
    except BrokenImage:
        images.pixels()  # names all the broken files at once
        raise


def for_backbone(picture: Picture) -> np.ndarray:
    """The whole picture, stretched to a square."""
    if not (isinstance(picture, Image.Image) and picture.mode == "RGB"):  # a transform's picture, of 16 bits
        levels = np.atleast_3d(np.asarray(picture))
        shades = np.rint(levels * (255 / white_for(levels.max()))).astype(np.uint8)
        picture = Image.fromarray(shades.repeat(3 // shades.shape[2], axis=2))
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def _scores(finder: ObjectFinder, tokens: np.ndarray, rows: np.ndarray, given: dict[int, np.ndarray]) -> np.ndarray:
    return np.array([given.get(row, found) for row, found in zip(rows, finder.scores(tokens), strict=True)], np.float16)


def _looks(pixels: np.ndarray, tokens: np.ndarray, scores: np.ndarray, sizes: np.ndarray, separable: bool) -> Looks:
    around = [surroundings(each) if separable else np.ones(each.shape, bool) for each in scores]
    scene = [own[used.ravel()].mean(axis=0, dtype=np.float32) for own, used in zip(tokens, around, strict=True)]
    statistics, edges = zip(*map(appearance, pixels, around, sizes), strict=True)
    return Looks(np.array(scene), np.array(statistics), np.array(edges))


def _given(images: Images, regions: Regions) -> dict[int, np.ndarray]:
    """The scores of the rows that the user gave a region for."""
    named = enumerate(zip(images.names(), images.sizes(), strict=True)) if regions else ()
    return {row: given_scores(regions[name], name, size) for row, (name, size) in named if name in regions}


def _content(images: Images) -> str:
    """Unlike the images' fingerprint, it is the same for every network's preprocessing."""
    return fingerprint(images.originals.kind, images.originals.ids[images.rows])


def _identities(images: Images) -> list[bytes]:
    return [images.originals.kind.encode() + each.tobytes() for each in images.originals.ids[images.rows]]


def _cached_arrays(key: str, make: Callable[[], Arrays]) -> Arrays:
    def write(path: Path) -> None:
        np.save(path, np.frombuffer(save({name: array.copy(order="C") for name, array in make().items()}), np.uint8))

    return load(cached(key, write).tobytes())
