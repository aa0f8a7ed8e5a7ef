"""The public data sets: where each comes from, on what terms, and how to recognise it on disk."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from theory.support.errors import InputError

RESEARCH = "non-commercial research only"


@dataclass(frozen=True, kw_only=True)
class Download:
    title: str
    folder: str  # below the data folder
    layouts: tuple[str, ...] = (".",)  # where below `folder` it may lie; the first is where its archive puts it
    marks: tuple[str, ...]  # patterns that all match there once it is in place
    prepare: str = ""  # the arguments of `spood data prepare` that fetch it, if not its folder's name
    terms: str = RESEARCH
    urls: tuple[str, ...] = ()  # mirrors; none if the user has to fetch it
    md5: str | None = None
    single_file: bool = False  # kept as it comes, under the name `marks[0]`; otherwise a tar archive
    by_hand: str = ""  # what to fetch, in that case

    def find(self, data_dir: str | Path) -> Path | None:
        """Its folder, also if the archive was unpacked straight into the data folder."""
        top = Path(data_dir).expanduser()
        places = [top / self.folder / layout for layout in self.layouts]
        places += [top / layout for layout in self.layouts if layout != "."]
        return next((place for place in places if self.lies_in(place)), None)

    def locate(self, data_dir: str | Path) -> Path:
        if place := self.find(data_dir):
            return place.absolute()
        raise InputError(self.advice(data_dir))

    def lies_in(self, place: Path) -> bool:
        return all(any(place.glob(mark)) for mark in self.marks)

    def advice(self, data_dir: str | Path) -> str:
        place = Path(data_dir) / self.folder
        if not self.urls:
            return f"{self.title} is not in {place}. {self.by_hand.format(place=place)}"
        return f"{self.title} is not in {place}. Get it with `{self.command} --data-dir {shlex.quote(str(data_dir))}`."

    @property
    def command(self) -> str:
        return f"spood data prepare {self.prepare or self.folder}"


WATERBIRDS = Download(
    title="Waterbirds",
    folder="waterbirds",
    layouts=("waterbird_complete95_forest2water2", "."),
    marks=("metadata.csv",),
    terms=f"made of CUB and Places images: {RESEARCH}",
    urls=(
        "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz",
        "https://downloads.cs.stanford.edu/nlp/data/dro/waterbird_complete95_forest2water2.tar.gz",
    ),
)
CUB = Download(
    title="CUB-200-2011",
    folder="cub",
    layouts=("CUB_200_2011", "."),
    marks=("images.txt", "train_test_split.txt", "images"),
    prepare="waterbirds --variant composed",
    urls=("https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",),
    md5="97eceeb196236b17998738112f37df78",
)
CUB_MASKS = Download(
    title="CUB's segmentations",
    folder="cub",
    layouts=("segmentations", "CUB_200_2011/segmentations"),
    marks=("*/*.png",),
    prepare="waterbirds --variant composed",
    urls=("https://data.caltech.edu/records/w9d68-gec53/files/segmentations.tgz",),
    md5="4d47ba1228eae64f2fa547c47bc65255",
)
PLACES = Download(
    title="Places365",
    folder="places365",
    layouts=("data_large", "data_large/train", "data_large_standard", "data_256_standard", "data_256", "."),
    marks=("b/bamboo_forest", "f/forest/broadleaf", "o/ocean", "l/lake/natural"),
    terms=f"{RESEARCH}; no redistribution",
    by_hand="Fetch the training images of Places365-Standard from its authors, and put b/bamboo_forest, "
    "f/forest/broadleaf, o/ocean and l/lake/natural in {place}/data_large.",
)
CELEBA = Download(
    title="CelebA",
    folder="celeba",
    marks=("list_attr_celeba.[tc][xs][tv]", "img_align_celeba"),
    terms=f"{RESEARCH}; no redistribution",
    by_hand="Fetch the aligned images and the attributes from its authors or from Kaggle, and put img_align_celeba/ "
    "and list_attr_celeba.txt (or .csv) in {place}.",
)
PACS_IMAGES = Download(
    title="PACS",
    folder="pacs",
    layouts=("kfold", "Raw images/kfold", "PACS", "PACS/kfold", "images", "."),
    marks=("art_painting/dog", "cartoon/dog", "photo/dog", "sketch/dog"),
    terms="research only",
    by_hand="Fetch the raw images from its authors, and put art_painting/, cartoon/, photo/ and sketch/ in {place}.",
)
HAM10000_IMAGES = Download(
    title="HAM10000",
    folder="ham10000",
    layouts=(".", "HAM10000", "dataverse_files"),
    marks=("HAM10000_metadata*",),
    terms="non-commercial use only",
    by_hand="Fetch HAM10000_metadata and both parts of the images from the Harvard Dataverse "
    "(doi:10.7910/DVN/DBW86T), and unpack them in {place}.",
)

STANDARD_OOD = {
    "svhn": Download(
        title="SVHN",
        folder="svhn",
        marks=("test_32x32.mat",),
        urls=("http://ufldl.stanford.edu/housenumbers/test_32x32.mat",),
        md5="eb5a983be6a315427106f1b164d9cef3",
        single_file=True,
    ),
    "lsun": Download(
        title="LSUN (resized)",
        folder="lsun",
        layouts=("LSUN_resize/LSUN_resize", "LSUN_resize"),
        marks=("*.[jp][pn]*g",),
        terms="none stated with the archive; see LSUN's",
        urls=("https://www.dropbox.com/s/raw/moqh2wh8696c3yl/LSUN_resize.tar.gz",),
        md5="278b7b31c8cb7e804a1465a8ce03a2dc",
    ),
    "isun": Download(
        title="iSUN",
        folder="isun",
        layouts=("iSUN/iSUN_patches", "iSUN_patches"),
        marks=("*.[jp][pn]*g",),
        terms="none stated with the archive; see iSUN's",
        urls=("https://www.dropbox.com/s/raw/ssz7qxfqae0cca5/iSUN.tar.gz",),
        md5="be77b0f2c26fda898afac5f99645ee70",
    ),
    "textures": Download(
        title="Textures (DTD)",
        folder="textures",
        layouts=("dtd/images", "dtd/dtd/images"),
        marks=("*/*.jpg",),
        urls=("https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",),
        md5="fff73e5086ae6bdbea199a49dfb8a4c1",
    ),
}
PAPER_NONSPURIOUS = ("svhn", "lsun", "isun")  # for Waterbirds and CelebA
