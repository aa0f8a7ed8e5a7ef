"""The tables of names. Entries are lazy `module:attr` strings, so listing them imports no torch."""

TASKS = {
    "colormnist": "empirical.tasks.colormnist:ColorMNIST",
    "waterbirds": "empirical.tasks.waterbirds:Waterbirds",
    "celeba": "empirical.tasks.celeba:CelebA",
    "pacs": "empirical.tasks.pacs:PACS",
    "ham10000": "empirical.tasks.ham10000:HAM10000",
}

# The first loader that claims an `--arch` gets it.
LOADERS = {
    "stored": "empirical.models.from_embeddings:FromEmbeddings",
    "memory": "empirical.models.from_memory:FromMemory",
    "onnx": "empirical.models.from_onnx:FromOnnx",
    "pt2": "empirical.models.from_pt2:FromPt2",
    "timm": "empirical.models.from_timm:FromTimm",
    "transformers": "empirical.models.from_transformers:FromTransformers",
    "code": "empirical.models.from_code:FromCode",
    "torchvision": "empirical.models.from_torchvision:FromTorchvision",
}

OBJECTIVES = {
    "erm": "empirical.objectives.erm:ERM",
    "irm": "empirical.objectives.irm:IRM",
    "gdro": "empirical.objectives.gdro:GDRO",
    "rex": "empirical.objectives.rex:REx",
    "dann": "empirical.objectives.dann:DANN",
    "cdann": "empirical.objectives.cdann:CDANN",
    "reweight": "empirical.objectives.reweight:Reweight",
    "ascood": "empirical.objectives.ascood:ASCOOD",
}

DETECTORS = {
    "msp": "empirical.detectors.msp:MSP",
    "odin": "empirical.detectors.odin:ODIN",
    "mahalanobis": "empirical.detectors.mahalanobis:Mahalanobis",
    "energy": "empirical.detectors.energy:Energy",
    "gram": "empirical.detectors.gram:Gram",
    "knn": "empirical.detectors.knn:KNN",
    "mahalanobis++": "empirical.detectors.mahalanobis_plus:MahalanobisPlus",
    "sprod": "empirical.detectors.sprod:SPROD",
    "contrast": "empirical.detectors.contrast:Contrast",
    "presence": "empirical.detectors.presence:Presence",
    "vim": "empirical.detectors.borrowed:ViM",
    "react": "empirical.detectors.borrowed:ReAct",
    "ash": "empirical.detectors.borrowed:ASH",
    "scale": "empirical.detectors.borrowed:SCALE",
    "nnguide": "empirical.detectors.borrowed:NNGuide",
    "dice": "empirical.detectors.borrowed:DICE",
    "vra": "empirical.detectors.borrowed:VRA",
    "lts": "empirical.detectors.borrowed:LTS",
    "she": "empirical.detectors.borrowed:SHE",
    "fdbd": "empirical.detectors.borrowed:fDBD",
    "nci": "empirical.detectors.borrowed:NCI",
    "gmm": "empirical.detectors.borrowed:GMM",
}

PAPER_DETECTORS = ("msp", "odin", "mahalanobis", "energy", "gram")

# The leaderboard's tasks, and what it compares by default.
ROWS = {
    "colormnist": "empirical.ranking.rows:ColouredDigits",
    "waterbirds": "empirical.ranking.rows:Backgrounds",
    "waterbirds-families": "empirical.ranking.rows:UnseenFamilies",
    "waterbirds-anywhere": "empirical.ranking.rows:Anywhere",
    "pacs": "empirical.ranking.rows:Styles",
    "ham10000": "empirical.ranking.rows:Lesions",
}
LEADERBOARD_DETECTORS = ("msp", "energy", "knn", "mahalanobis++", "sprod", "contrast", "presence")
LEADERBOARD_BACKBONES = ("resnet18", "resnet50", "dinov2-small")
LEADERBOARD_SETTINGS = (  # those that it takes beside the data sets, models, seeds and detectors
    *("half", "data_dir", "nonspurious_ood", "weights", "input_size", "mean", "std", "device"),
    *("spurious_ood", "holdout_class", "columns", "splits", "sample"),  # for a user's own data
)

# A detector is at revision 1 unless it is listed here. Raise the number with any change to its scores, in its own file
# or in one that it uses: stored scores are reused, and seeds are averaged, only within a revision.
DETECTOR_REVISIONS = {"gram": 2}
