"""Environments, from what surrounds the object.

A mixture of Gaussians groups images by scene. If colour, sharpness, size or marks tell more of the class than the scene
does, the images are first split in two by those. Class labels guide the fit, but assigning an image needs none.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist

from empirical.discovery.appearance import COLOUR, STATISTICS

MOST_ENVIRONMENTS = 12
IMAGES_PER_ENVIRONMENT = 25  # of the sample, for each environment that is tried
SCENE_AXES, MARK_AXES = 16, 6
SPLIT_GAIN = 0.08  # share of the classes' variance that appearance must explain beyond the scene
SMALLEST, THIN = 10, 3  # images of the sample: in an environment, and of a class in it
FAR_APART = 15.0  # Mahalanobis distance
DISTINCT = 5.0  # distance between backdrops' colours, in units of the spread within one
STARTS = 4


@dataclass(frozen=True)
class Looks:
    """What surrounds the object in each of some images."""

    scene: np.ndarray  # the mean token
    statistics: np.ndarray
    edges: np.ndarray  # n x side x side


@dataclass(frozen=True)
class Axes:
    """Projects looks on the few axes along which the sample varies."""

    scene: np.ndarray  # each of these is a matrix whose last row is an offset
    statistics: np.ndarray
    marks: np.ndarray

    @classmethod
    def fit(cls, looks: Looks, use_scene: bool) -> Self:
        scale = 1 / (looks.statistics.std(axis=0) + 0.02)  # so that a constant, such as one size for all, stays small
        statistics = _centring(looks.statistics, np.diag(scale))
        scene = _principal(looks.scene, SCENE_AXES if use_scene else 0)
        return cls(scene, statistics, _principal(_flat(looks.edges), MARK_AXES))

    def project(self, looks: Looks) -> tuple[np.ndarray, np.ndarray]:
        """What the mixture reads, and what the split reads."""
        statistics = _affine(looks.statistics, self.statistics)
        weight = 0.5 / np.sqrt(statistics.shape[1])  # together they vary half as much as the scene
        marks = _affine(_flat(looks.edges), self.marks)
        return np.hstack([_affine(looks.scene, self.scene), weight * statistics]), np.hstack([statistics, marks])


@dataclass(frozen=True)
class Environments:
    axes: Axes
    split: np.ndarray  # an image's side is the sign of this affine function; all zeros if there is no split
    components: np.ndarray  # an affine score for each component of the mixture
    sides: np.ndarray  # the side that each component lies on
    envs: np.ndarray  # the environment that each component belongs to

    @classmethod
    def fit(cls, looks: Looks, y: np.ndarray, use_scene: bool) -> Self:
        axes = Axes.fit(looks, use_scene)
        x, appearance = axes.project(looks)
        classes = np.eye(len(np.unique(y)))[np.unique(y, return_inverse=True)[1]]
        split = _split(appearance, _affine(looks.scene, axes.scene), classes - classes.mean(axis=0))
        side = _affine(appearance, split) > 0
        components, sides, envs = [], [], np.zeros(0, np.int64)
        for each in np.unique(side):
            rows = side == each
            most = np.clip(rows.sum() // IMAGES_PER_ENVIRONMENT, 1, MOST_ENVIRONMENTS // len(np.unique(side)))
            backdrops = _backdrops(x[rows], int(most))
            scores, joined = backdrops or _mixture(x[rows], classes[rows], int(most))
            components.append(scores)
            sides += [each] * len(joined)
            envs = np.concatenate([envs, envs.max(initial=-1) + 1 + joined])
        unordered = cls(axes, split, np.hstack(components), np.array(sides), envs)
        largest_first = np.argsort(-np.bincount(unordered.assign(looks)), kind="stable")
        return cls(axes, split, unordered.components, unordered.sides, np.argsort(largest_first)[envs])

    def assign(self, looks: Looks) -> np.ndarray:
        x, appearance = self.axes.project(looks)
        on_its_side = (_affine(appearance, self.split) > 0)[:, None] == self.sides
        return self.envs[np.where(on_its_side, _affine(x, self.components), -np.inf).argmax(axis=1)]


def _split(appearance: np.ndarray, scene: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The cut through appearance that says most about the class, if it says much that the scene does not."""
    none = np.zeros(appearance.shape[1] + 1)
    if len(classes) < 2 * IMAGES_PER_ENVIRONMENT or classes.shape[1] < 2:
        return none
    if _explained(np.hstack([appearance, scene]), classes) - _explained(scene, classes) < SPLIT_GAIN:
        return none
    weights = _ridge(appearance) @ classes
    direction = weights @ np.linalg.svd(appearance @ weights, full_matrices=False)[2][0]
    # Classes are noisy labels of the two sides. The sides of a first cut are better ones.
    direction = _ridge(appearance) @ (appearance @ direction > _best_cut(appearance @ direction, classes))
    return np.append(direction, -_best_cut(appearance @ direction, classes))


def _best_cut(values: np.ndarray, classes: np.ndarray) -> float:
    order, below = np.argsort(values, kind="stable"), np.arange(1, len(values))
    gain = (classes[order].cumsum(axis=0)[:-1] ** 2).sum(axis=1) / (below * below[::-1])
    gain[(np.minimum(below, below[::-1]) < SMALLEST) | (np.diff(values[order]) < 1e-9)] = 0
    return float(values[order][gain.argmax() :][:2].mean())


def _ridge(x: np.ndarray, strength: float = 0.02) -> np.ndarray:
    """The matrix that turns targets into weights, for centred columns."""
    gram = x.T @ x
    return np.linalg.solve(gram + np.diag(strength * gram.diagonal() + 1e-6), x.T)


def _explained(x: np.ndarray, targets: np.ndarray) -> float:
    """The share of variance that ridge regression explains, each row being left out in turn."""
    solver = _ridge(x)
    errors = (targets - x @ (solver @ targets)) / (1 - (x * solver.T).sum(axis=1, keepdims=True))
    return 1 - (errors**2).sum() / (targets**2).sum()


def _backdrops(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Like `_mixture`, if the surroundings come in a few distinct colours.

    Tokens on a plain backdrop have little to describe but the object, so the mixture would give the classes back.
    """
    from sklearn.cluster import KMeans  # slow to import, and needed only for fitting

    columns = x.shape[1] - len(STATISTICS) + np.array([list(STATISTICS).index(name) for name in COLOUR])
    colours = x[:, columns]
    for count in range(min(most, len(np.unique(colours.round(3), axis=0))), 1, -1):
        fitted = KMeans(count, n_init=1, random_state=0).fit(colours)
        centres = fitted.cluster_centers_
        spread = np.quantile(fitted.transform(colours).min(axis=1), 0.9) + 0.02 * colours.std()
        if np.bincount(fitted.labels_).min() >= SMALLEST and pdist(centres).min() > DISTINCT * spread:
            scores = np.zeros((x.shape[1] + 1, count))
            scores[columns], scores[-1] = centres.T, -(centres**2).sum(axis=1) / 2
            return scores, np.arange(count)
    return None


def _mixture(x: np.ndarray, classes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The affine scores of Gaussians with one covariance, each with its own mix of classes; and their environments."""
    from sklearn.cluster import KMeans  # slow to import, and needed only for fitting

    centred, targets = x - x.mean(axis=0), classes - classes.mean(axis=0)
    expected = centred @ (_ridge(centred, 0.05) @ targets) / np.sqrt(targets.var(axis=0).sum() + 1e-9)
    start = np.hstack([x, 0.5 * expected])
    most = min(most, len(np.unique(start.round(3), axis=0)))
    shares = np.eye(most)[KMeans(most, n_init=STARTS, random_state=0).fit_predict(start)]
    for _ in range(30):
        sizes = shares.sum(axis=0) + 1e-9
        means = shares.T @ x / sizes[:, None]
        covariance = (x.T @ x - (means.T * sizes) @ means) / len(x) + np.diag(0.02 * x.var(axis=0) + 1e-6)
        weights = np.linalg.solve(covariance, means.T)
        scores = np.vstack([weights, np.log(sizes) - (means * weights.T).sum(axis=1) / 2])
        mixes = (classes.T @ shares + 1) / (sizes + classes.shape[1])
        shares = special.softmax(_affine(x, scores) + classes @ np.log(mixes), axis=1)
    used, component = np.unique(_affine(x, scores).argmax(axis=1), return_inverse=True)
    whitened = x @ np.linalg.cholesky(np.linalg.inv(covariance))
    return scores[:, used], _join(component, whitened, classes)


def _join(component: np.ndarray, whitened: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The environment of each component. One that is small, or all but lacks a class, joins the nearest of its kind.

    Otherwise a group of one or two images would steer a robust objective.
    """
    envs = np.arange(component.max() + 1)
    while True:
        members = np.eye(envs.max() + 1)[envs[component]]
        sizes, counts = members.sum(axis=0), members.T @ classes[:, classes.any(axis=0)]
        means = members.T @ whitened / sizes[:, None]
        distances = np.linalg.norm(means[:, None] - means, axis=2) + np.diag(np.full(len(means), np.inf))
        favoured = (counts / counts.sum(axis=0)).argmax(axis=1)
        alike = (favoured[:, None] == favoured) & (distances < FAR_APART)
        allowed = (sizes < SMALLEST)[:, None] | ((counts.min(axis=1) < THIN)[:, None] & alike)
        distances[~allowed] = np.inf
        if np.isinf(distances).all():
            return envs
        one, other = np.unravel_index(distances.argmin(), distances.shape)
        envs = np.unique(np.where(envs == one, other, envs), return_inverse=True)[1]


def _principal(x: np.ndarray, count: int) -> np.ndarray:
    """Onto the leading principal axes, scaled so that their variances add up to one."""
    centred = x - x.mean(axis=0)
    variances, loadings = np.linalg.eigh((centred @ centred.T).astype(np.float64))  # there are fewer rows than edges
    leading = np.argsort(-variances)[:count]
    variances = np.maximum(variances[leading], 1e-6)
    return _centring(x, centred.T @ loadings[:, leading] / np.sqrt(variances * variances.sum() / len(x)))


def _centring(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.vstack([matrix, -x.mean(axis=0) @ matrix])


def _affine(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return x @ matrix[:-1] + matrix[-1]


def _flat(edges: np.ndarray) -> np.ndarray:
    return edges.reshape(len(edges), -1)
