"""Contrast: the full score minus the environment-only score, which is the Gaussian model's optimal detector."""

import torch
from torch import Tensor

from empirical.detectors.detector import Pass, Passes, flag, number
from empirical.detectors.gaussians import WeightedMoments, group_means, log_nearest, membership, unit
from empirical.detectors.one_map import OneMap, deepest
from empirical.detectors.subject import Outputs, Subject
from empirical.models.taps import Unsuitable

SIZE = 1024  # of the content vector, unless a single cell has more channels
CONTENT_RIDGE, ENV_RIDGE = 0.1, 1.0  # as shares of the mean variance
TOLERANCE = 3.0  # a direction is damped once the environment moves it this many times more than the average one
MOST_ENVS = 64  # sums by environment have a fixed shape, so that no batch waits for the device


class Contrast(OneMap):
    """-log d_group + weight * min(0, log d_env - its mean over the nearest group's training images).

    d_group is the squared Mahalanobis distance from the image's content to the nearest (class, environment) group.
    d_env is that from the cells where the object should be to cells that show the environment alone. An additive fit
    of the training maps on class and environment tells which cells and channels are which.

    It reads one map of the pretrained backbone if there is one, and of the classifier otherwise or if `tuned`.
    `pooled` takes the map's plain average as the content, and `envs=False` ignores the environment labels.
    """

    keeps_features = True  # a group may have a single image

    def __init__(
        self, weight: float = 0.5, tap: str | None = None, tuned: bool = False, pooled: bool = False, envs: bool = True
    ) -> None:
        super().__init__(tap)
        self.weight = number("weight", weight, zero=True)
        self.tuned, self.pooled, self.envs = flag("tuned", tuned), flag("pooled", pooled), flag("envs", envs)

    def passes(self, subject: Subject) -> Passes:
        self.frozen, self.tap = subject.has_frozen and not self.tuned, self.asked_tap
        effects = _Effects()

        def locate(out: Outputs) -> None:
            self.tap = self.tap or deepest(out.taps, self.taps(out.subject))
            if not effects.labels:
                self.grid = (out.taps[self.tap].shape[2], out.taps[self.tap].shape[3])
            effects.add(self._cells(out), out.y, self._env(out), out.logits.shape[1])

        yield Pass("train", locate)
        of_class, of_env, counts = effects.fit()
        self.views, self.channels = _views(of_class, self.pooled), _damping(of_env)
        group_of = (counts > 0).flatten().cumsum(0).view_as(counts) - 1
        sizes = counts[counts > 0].double()
        groups, surroundings = WeightedMoments(), WeightedMoments()

        def describe(out: Outputs) -> tuple[Tensor, Tensor]:
            (content, inner, outer), env = self._describe(out), self._env(out)
            group = group_of[out.y, env]
            groups.add_members(content, membership(group, len(sizes)) / sizes)
            surroundings.add_members(outer, membership(env, counts.shape[1]) / sizes[group, None])
            return inner, group

        batches = yield Pass("train", describe)
        self.groups, self.surroundings = groups.gaussians(CONTENT_RIDGE), surroundings.gaussians(ENV_RIDGE)
        from_env = torch.cat([log_nearest(inner, *self.surroundings)[0] for inner, _ in batches])
        self.usual = group_means(from_env[:, None], torch.cat([group for _, group in batches]))[:, 0]
        return None

    def score(self, out: Outputs) -> Tensor:
        content, inner, _ = self._describe(out)
        from_group, group = log_nearest(content, *self.groups)
        from_env, _ = log_nearest(inner, *self.surroundings)
        return self.weight * (from_env - self.usual[group]).clamp(max=0) - from_group

    def _env(self, out: Outputs) -> Tensor:
        """Counted from 1, so that an unknown environment (-1) is one more."""
        return out.env + 1 if self.envs else torch.zeros_like(out.env)

    def _cells(self, out: Outputs) -> Tensor:
        """(n, cells, channels). The map of an image of another size is brought to the training images' grid."""
        maps = out.taps[str(self.tap)]
        if maps.shape[2:] != self.grid:
            maps = torch.nn.functional.adaptive_avg_pool2d(maps, self.grid)
        return maps.flatten(2).mT

    def _describe(self, out: Outputs) -> tuple[Tensor, Tensor, Tensor]:
        """Unit vectors: the content, the average where the class shows, and the average where it does not."""
        cells = self._cells(out)
        seen = self.views.to(cells) @ cells
        return unit((seen[:, 2:] @ self.channels.to(cells)).flatten(1)), unit(seen[:, 0]), unit(seen[:, 1])


class _Effects:
    """Least squares for map = class effect + environment effect, which small minority groups hardly disturb."""

    def __init__(self) -> None:
        self.labels: list[tuple[Tensor, Tensor]] = []

    def add(self, cells: Tensor, y: Tensor, env: Tensor, classes: int) -> None:
        design = torch.cat([membership(y, classes), membership(env, MOST_ENVS + 1)], 1)
        if not self.labels:
            self.classes, self.sums = classes, design.new_zeros(design.shape[1], *cells.shape[1:])
        self.sums.flatten(1).addmm_(design.T, cells.flatten(1).double())
        self.labels.append((y, env))

    def fit(self) -> tuple[Tensor, Tensor, Tensor]:
        """Centred effects (levels, cells, channels) of the classes and of the environments, and the groups' sizes."""
        y, env = map(torch.cat, zip(*self.labels, strict=True))
        if env.min() < 0 or env.max() > MOST_ENVS:
            raise Unsuitable(
                f"contrast takes environments numbered 0 to {MOST_ENVS - 1}. Merge some, or use contrast@envs=false."
            )
        if y.min() == y.max():
            raise Unsuitable("contrast compares classes, and the training set has only one. Use mahalanobis++.")
        counts = (y * (MOST_ENVS + 1) + env).bincount(minlength=self.classes * (MOST_ENVS + 1)).view(self.classes, -1)
        normal = torch.block_diag(counts.sum(1).diag(), counts.sum(0).diag()).double()
        normal[: self.classes, self.classes :], normal[self.classes :, : self.classes] = counts, counts.T
        seen = normal.diagonal() > 0
        # The pseudo-inverse shares an effect out between a class and an environment that only occur together.
        effects = torch.tensordot(torch.linalg.pinv(normal[seen][:, seen], rtol=1e-12), self.sums[seen], 1)
        of_class, of_env = effects.tensor_split([len(y.unique())])
        return of_class - of_class.mean(0), of_env - of_env.mean(0), counts


def _views(of_class: Tensor, pooled: bool) -> Tensor:
    """Rows of weights on the cells: where the class shows, where it does not, then the content's patterns."""
    _, cells, channels = of_class.shape
    by_cell = of_class.transpose(0, 1).flatten(1)
    by_cell = by_cell / by_cell.norm().clamp(min=1e-300)
    strength = by_cell.square().sum(1) + 1e-6 / cells
    patterns, values, _ = torch.linalg.svd(by_cell, full_matrices=False)
    content = torch.ones_like(strength)[None] if pooled else (patterns * values).T[: max(1, SIZE // channels)]
    return torch.cat([torch.stack([strength, strength.min() / strength]), content])


def _damping(of_env: Tensor) -> Tensor:
    """A map of the channels that shrinks the directions in which environments differ, and keeps the rest."""
    shifts = of_env.flatten(0, 1)
    values, directions = torch.linalg.eigh(shifts.T @ shifts)
    damping: Tensor = directions * (1 + values / (TOLERANCE * values.mean()).clamp(min=1e-300)).rsqrt()
    return damping.contiguous()  # as it is after saving and loading, so that it rounds the same
