"""What trainers save beside their weights. It is skipped: each name is bound to a stand-in that does nothing."""

from collections import OrderedDict
from typing import Any

MAPPINGS = (
    "collections.defaultdict",
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "lightning.pytorch.utilities.parsing.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "yacs.config.CfgNode",
)
OBJECTS = {
    "argparse": "Namespace",
    "builtins": "bool dict float frozenset int list range slice str tuple",
    "datetime": "date datetime timedelta timezone",
    "numpy": "dtype ndarray",
    "numpy.core.multiarray": "_reconstruct scalar",
    "numpy._core.multiarray": "_reconstruct scalar",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode FloatNode IntegerNode StringNode",
    "pathlib": "Path PosixPath PurePosixPath WindowsPath",
    "pathlib._local": "Path PosixPath PurePosixPath WindowsPath",
    "types": "SimpleNamespace",
    "typing": "Any",
}


class _Skipped:
    def __init__(self, *arguments: Any) -> None:
        return

    def __setstate__(self, state: Any) -> None:
        return


class _PlainDict:
    """The items are kept, since weights may lie among them."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


STAND_INS: list[Any] = [(_PlainDict, name) for name in MAPPINGS]
STAND_INS += [(_Skipped, f"{module}.{name}") for module, names in OBJECTS.items() for name in names.split()]
