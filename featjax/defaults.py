"""Groups of settings that several of the files in `configs/` share."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def semantic_task(null_tables: int) -> ConfigDict:
    """A tree, unless `path` names a file."""
    task = ConfigDict()
    task.depth = 3
    task.branching = (2,)  # One number, or one for each split.
    task.inputs = "one_hot"  # Or "orthonormal".

    task.path = placeholder(str)  # An item-by-property table, or FILE:VARIABLE.
    task.long = placeholder(tuple)  # Or a row for each pair, headed (item, property[, value]).
    task.names = placeholder(str)  # The column that names the items, or "none", if that is unclear.
    task.header = placeholder(bool)  # Whether the first row holds names, if that is unclear.
    task.separator = placeholder(str)
    task.encoding = placeholder(str)
    task.select = placeholder(tuple)  # The names of the items to keep.
    task.rescale_targets = True  # A file's, to the paper's largest singular value, √15.
    task.inputs_path = placeholder(str)  # An item-by-input table, instead of one-hot.
    task.rescale_inputs = True  # To a largest singular value of 1, as one-hot inputs have.

    task.centre = False  # Subtracts each property's mean, which is most of the first mode.
    task.levels = 4  # How many groups of equal singular values to follow.

    # Any task but the paper's is set beside copies with each property shuffled over the items.
    task.shuffles = 50  # How many give the null's singular values; 0 for no null.
    task.null_tables = null_tables  # How many networks are trained on.
    return task
