"""The pictures of an audit's page: each environment, and the images without a class that are still given one."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import special

from empirical.data.image_sets import UNKNOWN, Images
from empirical.data.sampling import ranks
from empirical.report.audit_words import env_name
from empirical.report.content import count
from empirical.store.run import Run
from empirical.tasks.ood import EMPTIED
from empirical.tasks.task import TaskData

SIDE = 224  # pixels at most
ACROSS, MOST_ENVS, MOST_CONFIDENT = 8, 12, 12
SURE = 0.9


@dataclass(frozen=True)
class Tile:
    pictures: list[Image.Image]  # one, or an image before and after its object was removed
    caption: str
    wrong: bool = False


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    tiles: list[Tile]


def environment_galleries(run: Run, task: TaskData) -> list[Gallery]:
    """Random test images of the largest environments, taking the classes in turn."""
    test, classes = run.test.outputs, run.data.classes
    predicted = test.logits.argmax(axis=1)

    def tile(row: int) -> Tile:
        wrong = bool(predicted[row] != test.y[row])
        caption = f"{classes[test.y[row]]}, called {classes[predicted[row]]}" if wrong else classes[test.y[row]]
        return Tile([_picture(task.test.images, row)], caption, wrong)

    def gallery(env: int) -> Gallery:
        rows = np.flatnonzero(test.env == env)
        rows = rows[np.argsort(ranks(test.y[rows], "pictures"), kind="stable")[:ACROSS]]
        name = env_name(run, run.data.envs[env])
        title = name[0].upper() + name[1:] if run.settings.discover_envs else name
        return Gallery(title, _make_up(task, env), [tile(row) for row in rows[np.argsort(test.y[rows], kind="stable")]])

    sizes = np.bincount(test.env[test.env != UNKNOWN])
    return [gallery(env) for env in np.sort(np.argsort(-sizes, kind="stable")[:MOST_ENVS]) if sizes[env]]


def classless_galleries(run: Run, task: TaskData) -> list[Gallery]:
    """For each spurious OOD set, the images that the network is surest of, taking the classes that it names in turn."""
    sure_of_test = np.mean(_confidence(run.test.outputs.logits) >= SURE)
    before = {f"{name} ({EMPTIED})": row for row, name in enumerate(task.test.images.names())}

    def gallery(name: str) -> Gallery:
        logits, images, emptied = (
            run.ood[name].outputs.logits,
            task.ood[name].data.images,
            run.ood[name].spec == EMPTIED,
        )
        confidence, predicted, names = _confidence(logits), logits.argmax(axis=1), images.names()

        def tile(row: int) -> Tile:
            original = [_picture(task.test.images, before[names[row]])] if emptied else []
            caption = f"called {run.data.classes[predicted[row]]}, {min(confidence[row], 0.99):.0%} sure"
            return Tile([*original, _picture(images, row)], caption)

        note = (
            f"The model is at least {SURE:.0%} sure of a class on {np.mean(confidence >= SURE):.0%} of these "
            f"{count(len(images), 'image')}, against {sure_of_test:.0%} of the test images. Those that it is surest of "
        )
        note += "follow, each to the right of its original." if emptied else "follow."
        title = "Emptied images: test images with the object removed" if emptied else name
        return Gallery(title, note, [tile(row) for row in _surest(confidence, predicted)])

    return [gallery(name) for name, ood in run.ood.items() if ood.type == "spurious"]


def _make_up(task: TaskData, env: int) -> str:
    images = task.train or task.test
    inside, favoured = images.env == env, task.favours[env]
    words = f"About {inside.mean():.0%} of the images."
    if favoured == UNKNOWN or not inside.any() or inside.all():
        return words
    here, elsewhere = (np.mean(images.y[rows] == favoured) for rows in (inside, ~inside))
    return f"{words} Here {here:.0%} of them are {task.classes[favoured]}, against {elsewhere:.0%} elsewhere."


def _confidence(logits: np.ndarray) -> np.ndarray:
    return special.softmax(logits.astype(np.float64), axis=1).max(axis=1)


def _surest(confidence: np.ndarray, predicted: np.ndarray) -> list[int]:
    """
    >>> _surest(np.array([0.6, 0.9, 0.7, 0.8]), np.array([0, 1, 1, 1]))
    [1, 3, 2, 0]
    """
    order = np.argsort(-confidence, kind="stable")
    turn = np.zeros(len(order), np.int64)
    for label in np.unique(predicted):
        own = predicted[order] == label
        turn[own] = np.arange(own.sum())
    return order[np.sort(np.argsort(turn, kind="stable")[:MOST_CONFIDENT])].tolist()


def _picture(images: Images, row: int) -> Image.Image:
    """As it was resized for the network. What a user's transform gives is stretched over all shades."""
    pixels = images.pixels()[np.array([row])][0]
    if pixels.dtype != np.uint8:
        shades = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
        pixels = shades[..., :3] if shades.shape[2] >= 3 else shades[..., 0]
    picture = Image.fromarray(pixels)
    picture.thumbnail((SIDE, SIDE))
    return picture
