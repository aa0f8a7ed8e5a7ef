"""What a camera or an editor leaves in an image, and a backbone learns to ignore: colour, sharpness, size and marks."""

import colorsys

import numpy as np
from scipy import ndimage

# For each statistic, the words for a low and for a high value. Those without words only help to tell images apart.
STATISTICS = {
    "brightness": ("dark", "bright"),
    "magenta": ("greenish", "pinkish"),
    "warmth": ("bluish", "warm-toned"),
    "magenta of highlights": None,
    "warmth of highlights": None,
    "most magenta": None,
    "least magenta": None,
    "contrast": ("low in contrast", "high in contrast"),
    "spread of magenta": None,
    "spread of warmth": ("even in colour", "varied in colour"),
    "detail": ("plain", "detailed"),
    "sharpness": ("soft", "sharp"),
    "colour noise": None,
    "corners": ("dark at the corners", "bright at the corners"),
    "size": ("small", "large"),
    "aspect": ("tall", "wide"),
}
COLOUR = ("brightness", "magenta", "warmth")
HUES = {15: "red", 45: "orange", 70: "yellow", 165: "green", 200: "cyan", 255: "blue", 300: "purple", 345: "pink"}
PLACES = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")
CLEAR = 0.4  # standard deviations by which an environment must differ from the rest to earn a word
MOST_WORDS = 3


def appearance(pixels: np.ndarray, around: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The statistics of one square image, and a map of its edges at half size, both from the patches `around`."""
    side = len(pixels)
    used = np.kron(around, np.ones((side // len(around),) * 2, bool))
    x = pixels.astype(np.float32)
    grey, red_less_blue = (x[..., 0] + x[..., 1] + x[..., 2]) / 3, x[..., 0] - x[..., 2]
    near, far = ndimage.uniform_filter(grey, 3), ndimage.uniform_filter(grey, 9)
    red, green, blue = np.log(x[::2, ::2][used[::2, ::2]] + 8).T  # in logarithms, a colour cast is a shift
    light, magenta, warmth = (red + green + blue) / 3, (red + blue) / 2 - green, red - blue
    highlights = light >= np.quantile(light, 0.9)

    def strength(differences: np.ndarray) -> float:
        return np.log(np.abs(differences[used]).mean() + 0.05)

    ends = np.r_[:8, -8:0]
    least_magenta, usual_magenta, most_magenta = np.quantile(magenta, [0.05, 0.5, 0.95])
    statistics = {
        "brightness": np.median(light),
        "magenta": usual_magenta,
        "warmth": np.median(warmth),
        "magenta of highlights": magenta[highlights].mean(),
        "warmth of highlights": warmth[highlights].mean(),
        "most magenta": most_magenta,
        "least magenta": least_magenta,
        "contrast": np.log(light.std() + 0.01),
        "spread of magenta": np.log(magenta.std() + 0.005),
        "spread of warmth": np.log(warmth.std() + 0.005),
        "detail": strength(grey - near),
        "sharpness": strength(grey - near) - strength(near - far),
        "colour noise": strength(red_less_blue - ndimage.uniform_filter(red_less_blue, 5)) - strength(near - far),
        "corners": np.log(grey[np.ix_(ends, ends)].mean() + 8) - np.log(np.median(grey[used]) + 8),
        "size": np.log(size).mean(),
        "aspect": np.log(size[1] / size[0]),
    }
    edges = ((grey - far) * used).reshape(side // 2, 2, side // 2, 2).mean(axis=(1, 3))
    return np.array([statistics[name] for name in STATISTICS]), np.tanh(edges / 10)


def describe(members: np.ndarray, statistics: np.ndarray, edges: np.ndarray) -> str:
    """A few words on what sets some images apart from the others."""
    if members.all():
        return "all images"
    if hue := _vivid_hue(dict(zip(STATISTICS, np.median(statistics[members], axis=0), strict=True))):
        return ", ".join([*_marks(edges[members], edges.mean(axis=0)), f"vivid {hue}"])
    gaps = (statistics[members].mean(axis=0) - statistics[~members].mean(axis=0)) / (statistics.std(axis=0) + 0.02)
    ranked = sorted(zip(gaps, STATISTICS.values(), strict=True), key=lambda pair: -abs(pair[0]))
    words = [pair[int(gap > 0)] for gap, pair in ranked if pair and abs(gap) > CLEAR]
    words = _marks(edges[members], edges.mean(axis=0)) + words
    return ", ".join(words[:MOST_WORDS]) or "ordinary in colour and detail"


def _vivid_hue(usual: dict[str, float]) -> str | None:
    green = usual["brightness"] - 2 * usual["magenta"] / 3
    red, blue = (green + usual["magenta"] + sign * usual["warmth"] / 2 for sign in (1, -1))
    hue, saturation, value = colorsys.rgb_to_hsv(*np.maximum(np.exp([red, green, blue]) - 8, 0) / 255)
    if saturation < 0.85 or value < 0.5:
        return None
    return next((name for below, name in HUES.items() if 360 * hue < below), "red")


def _marks(edges: np.ndarray, usual: np.ndarray) -> list[str]:
    """Edges that lie at one place in most of these images, and not in all the others."""
    mean = edges.mean(axis=0)
    error = edges.std(axis=0) / np.sqrt(len(edges))
    fixed = (np.abs(mean) > 0.4 + 3 * error) & (np.abs(mean - usual) > 0.1)
    if fixed.sum() < 5:
        return []
    row, column = 3 * np.argwhere(fixed).T // len(fixed)
    counts = np.bincount(3 * row + column)
    if np.count_nonzero(counts > counts.max() / 5) >= 4:
        return ["with a border"]
    return [f"with a mark at the {PLACES[counts.argmax()]}"]
