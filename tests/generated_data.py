"""Small made-up data sets, laid out as the real ones are. A picture's colour says what it is."""

import numpy as np
from PIL import Image

LAND, WATER = ("b/bamboo_forest", "f/forest/broadleaf"), ("o/ocean", "l/lake/natural")


def picture(path, colour=None, size=(8, 8)):
    """Save a picture of `size` (width, height): one colour, or noise that is its own. PNG inside, so it stays exact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(str(path).encode())).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    (Image.fromarray(noise) if colour is None else Image.new("RGB", size, colour)).save(path, "PNG")
    return path


def pictures(folder, n=4, size=(8, 8), suffix="png"):
    for index in range(n):
        picture(folder / f"{index}.{suffix}", size=size)
    return folder


def manifest(folder, rows, name="task.csv"):
    """Write a manifest and its pictures from rows of (split, label, env, count)."""
    lines = ["path,split,label,env"]
    for split, label, env, count in rows:
        for _ in range(count):
            picture(folder / "images" / f"{len(lines)}.png")
            lines.append(f"images/{len(lines)}.png,{split},{label},{env}")
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def places(top, n=40):
    """Red is 0 on land and 255 on water; green numbers the pictures of a habitat."""
    for red, categories in (0, LAND), (255, WATER):
        for index in range(2 * n):
            picture(top / categories[index // n] / f"{index % n:08}.jpg", (red, index, 0), (20, 30))


def waterbirds(folder, side=16):
    """The ready-made layout. A picture's colour is (class, place, row)."""
    counts = {0: (40, 4, 2, 20), 1: (6, 6, 3, 3), 2: (8, 8, 4, 4)}
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for split, groups in counts.items():
        for group, count in enumerate(groups):
            y, place = divmod(group, 2)
            for _ in range(count):
                row = len(lines)
                picture(folder / f"00{y}.Bird" / f"{row}.jpg", (y, place, row), (side, side))
                lines.append(
                    f"{row},00{y}.Bird/{row}.jpg,{y},{split},{place},/{(LAND, WATER)[place][0]}/{row % 10:08}.jpg"
                )
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n")


def cub(folder):
    """Birds of the colour (0, row, 200), whose masks are opaque in the top third and half so in the middle one."""
    species = ["001.Black_footed_Albatross", "086.Pacific_Loon", "021.Eastern_Towhee", "102.Western_Wood_Pewee"]
    mask = np.repeat(np.array([255, 128, 0], np.uint8), 4)[:, None].repeat(12, axis=1)
    names = [f"{name}/Bird_{index}" for name in species for index in range(20)]
    for row, name in enumerate(names):
        picture(folder / "CUB_200_2011" / "images" / f"{name}.jpg", (0, row, 200), (12, 12))
        (folder / "segmentations" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).convert("RGB" if row % 2 else "L").save(folder / "segmentations" / f"{name}.png")
    numbered = list(enumerate(names, 1))
    (folder / "CUB_200_2011" / "images.txt").write_text("".join(f"{n} {name}.jpg\n" for n, name in numbered))
    (folder / "CUB_200_2011" / "train_test_split.txt").write_text(
        "".join(f"{n} {int(n % 4 > 0)}\n" for n, _ in numbered)
    )


def celeba(folder, layout):
    """Either layout. A face's colour is (4 x grey + 2 x male + bald, row % 256, row // 256)."""
    counts = {(1, 1, 0): 100, (1, 0, 0): 20, (0, 0, 0): 110, (0, 1, 0): 40, (0, 1, 1): 12, (1, 1, 1): 3, (0, 0, 1): 2}
    images = folder / "img_align_celeba" / ("img_align_celeba" if layout == "kaggle" else "")
    columns = [f"Other_{index}" for index in range(40)]
    columns[4], columns[17], columns[20] = "Bald", "Gray_Hair", "Male"
    rows = []
    for row, (grey, male, bald) in enumerate(kind for kind, count in counts.items() for _ in range(count)):
        picture(images / f"{row:06}.jpg", (4 * grey + 2 * male + bald, row % 256, row // 256))
        marked = {"Bald": bald, "Gray_Hair": grey, "Male": male}
        rows.append([f"{row:06}.jpg", *(" 1" if marked.get(column) else "-1" for column in columns)])
    if layout == "kaggle":
        lines = [",".join(cell.strip() for cell in row) for row in [["image_id", *columns], *rows]]
        (folder / "list_attr_celeba.csv").write_text("\n".join(lines) + "\n")
    else:
        lines = [str(len(rows)), " ".join(columns) + " ", *map(" ".join, rows)]
        (folder / "list_attr_celeba.txt").write_text("\r\n".join(lines) + "\r\n")


def colours(images):
    """The colour of the top left pixel of each image in a set."""
    return images.images.pixels()[:][:, 0, 0].astype(int)


def counts(images, classes=2, envs=2):
    return [[int(np.sum((images.y == y) & (images.env == env))) for env in range(envs)] for y in range(classes)]
