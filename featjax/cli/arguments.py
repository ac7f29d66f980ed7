"""The commands' flags. Importing this is quick, so that `--help` is."""

from argparse import ArgumentParser
from typing import Any

_FILES = """\
Files may be .npy, .npz, .mat, rsatoolbox's .h5, .csv, .tsv, .txt or .xlsx, with a row for each
stimulus. Choose variables or label columns with FILE:NAME, FILE:NAME,NAME or 'FILE:*'.
Stimuli are matched by name where both files give names, and otherwise by position.
"""
_RECORDINGS = """\
A table has the columns epoch (or time, day, ...) and perhaps subject; and any of error, accuracy
(with trials), and one for each pair of items, headed as in 'oak vs pine'. An .npz or .mat file has
the variables epochs; error or accuracy as ([subject,] time), or rdms as ([subject,] time, pair) or
square; and perhaps trials, items and subjects.
"""
_COSINES = "cosine, cosine_cov, corr_cov"


def _add_outputs(parser: ArgumentParser, out: str = "write the table") -> None:
    parser.add_argument("--seed", type=int, default=0, help="for all that is random (0)")
    parser.add_argument("--out", metavar="FILE.csv", help=out)
    parser.add_argument("--plot", metavar="FILE.png", help="draw it, as .png, .pdf or .svg")
    parser.add_argument("--shared", action="store_true", help="use the stimuli that all files name")
    about = (
        "Each is for every file, or as in --kind=FILE=similarities for one. They can be repeated."
    )
    reading = parser.add_argument_group("when a file is unclear", about)
    for name, text in {
        "kind": "activations, distances or similarities",
        "names": "the column or variable that names the stimuli, or none",
        "axis": "that of the stimuli, or of condensed RDMs' pairs, from 0",
        "stimuli": "a text file that names, line by line, the stimuli of a file that names none",
        "sheet": "of a workbook with several",
        "columns": "those to read, as in Vision:Arousal,Size",
        "missing": "the number that an empty cell stands for",
        "header": "yes or no: whether a table's first row holds names",
        "separator": "a character, or tab, space, comma or semicolon",
        "encoding": "of a text file, such as cp1250",
    }.items():
        reading.add_argument(f"--{name}", action="append", metavar="[FILE=]VALUE", help=text)
    parser.epilog = _FILES


def add_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="two are set against each other; otherwise all pairs",
    )
    add(
        "--metric",
        default="correlation",
        help="correlation (default), euclidean, sqeuclidean, cosine",
    )
    add(
        "--method",
        default="pearson",
        help=f"pearson (default), spearman, rho_a, tau_a, {_COSINES}, cka, cka_debiased",
    )
    add("--standardize", action="store_true", help="give each unit a mean of 0 and an SD of 1")
    add(
        "--constant", default="error", help="for constant patterns: error (default) or uncorrelated"
    )
    add("--bootstrap", type=int, metavar="N", help="add 95%% intervals from N samples of stimuli")
    add("--save_rdms", metavar="FILE.h5", help="write the RDMs for rsatoolbox")
    _add_outputs(parser)


def _words(text: str) -> list[str]:
    return text.split(",")


def _add_models_and_data(parser: ArgumentParser, models: str, stem: str) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODELS", help=f"probes' folders, or files of {models}")
    add(
        "--data",
        nargs="+",
        action="extend",
        required=True,
        metavar="FILES",
        help="the subjects' files, a folder of them, or a pattern such as 'raters/*.csv'",
    )
    add("--standardize", action="store_true", help="give each unit a mean of 0 and an SD of 1")
    add("--resample", help="what tests generalise over: both (default), subjects, stimuli")
    add("--correction", help="holm (default), bonferroni, fdr, none; cluster (default over time)")
    add("--subjects", type=_words, metavar="A,A,B,B", help="whose each RDM is, to average scans")
    add(
        "--data_axes",
        type=_words,
        metavar="NAMES",
        help="a file's axes, as in subject,time; or the list of files first, as in region,subject",
    )
    add("--model_axes", type=_words, metavar="NAMES", help="likewise, as in layer; draws lines")
    add(
        "--times", metavar="FIRST:LAST", help="of the time axis, evenly spaced; or all, with commas"
    )
    add("--time_unit", metavar="UNIT", help="such as ms")
    _add_outputs(parser, f"the table, with .nc and .png beside it; or a folder ({stem}.csv)")
    parser.set_defaults(out=f"{stem}.csv")


def add_evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data_kind", help="distances, similarities or activations, for all of the data")
    add("--method", default="rho_a", help=f"rho_a (default), spearman, pearson, tau_a, {_COSINES}")
    add("--metric", default="correlation", help="between activations (correlation)")
    add("--resamples", type=int, default=1000, help="of the stimuli, or flips of signs (1000)")
    add("--controls", nargs="+", action="extend", metavar="FILES", help="models to partial out")
    add("--partition", action="store_true", help="each model's unique and shared variance")
    add("--reweight", metavar="AXIS", help="fit weights over each model's layer, or its units")
    _add_models_and_data(parser, "RDMs or activations", "evaluation")


def _add_neighbours(parser: ArgumentParser) -> None:
    about = "rows left out beside each fold, or 0 for no time series (found from the data)"
    parser.add_argument("--neighbours", type=int, metavar="N", help=about)


def _add_balance(parser: ArgumentParser) -> None:
    about = "let a label be decoded through another that goes with it"
    parser.add_argument("--no_balance", dest="balance", action="store_false", help=about)


def add_encode(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--folds", type=int, default=5, help="each is predicted from the others (5)")
    add("--groups", choices=["none"], help="let a run or session lie on both sides of a split")
    _add_neighbours(parser)
    _add_models_and_data(parser, "activations", "encoding")


def add_behaviour(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("trials", nargs="+", metavar="TRIALS", help="tables with a row a trial, or their folder")
    add("--out", default="behaviour", metavar="DIR", help="for the tables and the page (behaviour)")
    add = parser.add_argument_group("the columns").add_argument
    columns: dict[str, Any] = {"type": _words, "metavar": "A,B", "default": ()}
    add("--subject", required=True, help="who answered; or file, or sub of BIDS", **columns)
    add("--inputs", help="what describes the stimulus, if there is one", **columns)
    add("--target", metavar="A", help="the answer that was shown as right, whatever was chosen")
    add("--reward", metavar="A", help="in place of a target, what the chosen option earned")
    add("--response", required=True, metavar="A", help="the answer; empty where it was missed")
    add("--sequence", help="what tells apart a subject's problems, each learned afresh", **columns)
    add("--order", help="what to sort by; or none, if the rows' order is right", **columns)
    add("--categories", type=_words, metavar="A,B", help="inputs whose numbers are names, or none")
    add("--output", metavar="A", help="which of several questions a trial asks")
    add(
        "--correct",
        metavar="A",
        help="the right answer, if the feedback is noisy, absent or a reward",
    )
    add = parser.add_argument_group("the responses").add_argument
    add("--kind", help="choices, accept, radians, degrees or numbers")
    add(
        "--choices",
        type=_words,
        metavar="A,B",
        help="all that could be chosen; None is no response",
    )
    add("--period", type=float, help="of angles, such as 180 for orientations")
    add(
        "--missing", type=_words, metavar="A,B", help="codes for no response, such as -999; or none"
    )
    add = parser.add_argument_group("the rows", "Each can be repeated.").add_argument
    rows: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN=VALUES"}
    add("--select", help="those to keep, as in phase=A,B or block=1:16; or all", **rows)
    add("--feedback", help="those that had feedback, if not all", **rows)
    add = parser.add_argument_group("the comparison").add_argument
    add(
        "--learners",
        type=_words,
        metavar="NAMES",
        help="built-in ones (all), or FILE.py:NAME of an Agent, a Rule or a dict of those",
    )
    add("--by", help="the conditions that have a curve each, in the check of fit", **columns)
    add("--along", metavar="A", help="what the curves run along (the trial)")
    add(
        "--habit", action="store_true", help="let all learners repeat their responses to a stimulus"
    )
    add("--draws", type=int, default=256, help="for each subject, in each repeat of the fit (256)")
    add("--seeds", type=int, default=4, help="repeats of the fit (4)")
    add("--recovery", type=int, metavar="N", help="studies from each learner (one small one)")
    add("--seed", type=int, default=0, help="for all that is random (0)")
    add("--cache_dir", metavar="DIR", help="where finished work is kept")
    add = parser.add_argument_group("when a file is unclear").add_argument
    add("--separator", help="a character, or tab, space, comma or semicolon")
    add("--encoding", help="of a text file, such as cp1250")
    add("--sheet", help="of a workbook with several")


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def _widths(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def add_infer(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", nargs="+", metavar="RECORDINGS", help="files, a folder, or a pattern")
    add("--task", metavar="FILE", help="the item-by-property table that was learned (the tree)")
    add("--long", type=_words, metavar="ITEM,PROPERTY[,VALUE]", help="its headings, in long form")
    add("--names", metavar="COLUMN", help="the one that names its items, if that is unclear")
    add("--columns", type=_words, metavar="FIRST:LAST", help="those of its properties")
    add("--missing", type=float, metavar="NUMBER", help="what an empty cell of it stands for")
    add("--sheet", help="of the task or the recordings, in a workbook with several")
    add("--keep_scale", action="store_true", help="do not scale its targets to the paper's")
    add("--separator", help="of the recordings: a character, or tab, space, comma or semicolon")
    add("--encoding", help="of the recordings, such as cp1250")
    add("--out", default="inference", metavar="DIR", help="for the map and the page (inference)")
    add = parser.add_argument_group("if they are known").add_argument
    add("--metric", help="of the RDMs: euclidean, sqeuclidean, correlation, cosine or crossnobis")
    add("--hidden", type=_widths, metavar="N[,N]", help="the width of each hidden layer")
    add("--activation", help="linear, tanh or relu")
    add("--learning_rate", type=float, help="the times are then epochs")
    add("--init_scale", type=_numbers, metavar="SD[,MOST]", help="of the initial weights")
    add("--noise", type=float, help="its SD, as a share of the signal's")
    add("--seed", type=int, help="of a simulated learner's initial weights")
    add = parser.add_argument_group("the library").add_argument
    add("--gamma", type=_numbers, metavar="G,G,...", help="the cells' centres")
    add("--eta", type=_numbers, metavar="E,E,...", help="likewise")
    add("--learners", type=_words, metavar="NAMES", help="the families, as for behaviour")
    add("--networks", type=int, help="how many (up to 19,824, by the task's size)")
    add("--cache_dir", metavar="DIR", help="where it is kept")
    parser.epilog = _RECORDINGS


def add_decode(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("activations", metavar="ACTIVATIONS")
    add("labels", metavar="LABELS", help="one label set, or a column or variable for each")
    add("--folds", type=int, default=5, help="each is tested once (5)")
    add(
        "--groups",
        metavar="COLUMN",
        help="keep rows that share it in one fold, or none; by default subject, session or run",
    )
    _add_neighbours(parser)
    _add_balance(parser)
    add("--epochs", type=int, default=250, help="passes over the training set (250)")
    add("--hidden", type=int, default=0, help="hidden units, for a nonlinear decoder (0)")
    scaling = parser.add_mutually_exclusive_group().add_argument
    scaling("--raw", action="store_true", help="do not centre and scale the activations")
    scaling("--standardize", action="store_true", help="scale each unit by its own SD (default)")
    _add_outputs(parser)


def add_export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", help="trifeature, navon, or your own as FILE.py:CLASS")
    add("folder", metavar="DIR", help="a new or empty folder")
    add("--size", type=int, help="the images' side in pixels (224, or your class's own)")
    add("--renders", type=int, help="images of each combination (10 for trifeature, 5 for navon)")
    add(
        "--split",
        type=int,
        metavar="N",
        help="mark the images that each task trains and validates on",
    )
    add("--font", metavar="FILE", help="for navon, instead of DejaVu Sans Bold")
    add("--seed", type=int, default=0, help="draws the images and the splits (0)")


def add_probe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name, a file of weights, or FILE.py:NAME")
    add(
        "images",
        nargs="?",
        default="trifeature",
        metavar="STIMULI",
        help="trifeature (default), navon, FILE.py:CLASS, a folder of images, or a .txt of texts",
    )
    add("--labels", metavar="FILE[:COLUMNS]", help="by default labels.csv, or else the subfolders")
    add("--separator", help="of the labels: a character, or tab, space, comma or semicolon")
    add("--encoding", help="of the labels, such as cp1250")
    add("--sheet", help="of the labels, in a workbook with several")
    add("--names", metavar="COLUMN", help="the one that names the images, if that is unclear")
    add("--groups", metavar="COLUMN", help="keep images that share it in one fold, or none")
    add("--layers", type=_words, metavar="NAMES", help="by default all blocks; or all,logits")
    add(
        "--cues",
        type=_words,
        metavar="NAMES",
        help="the features to set in conflict (all), or none",
    )
    add("--hold_out", metavar="LABEL", help="test the other labels on new values of this one")
    add("--standardize", action="store_true", help="for RSA, give each unit an SD of 1")
    _add_balance(parser)
    add("--template", help="around each text, as in 'a photo of a {}'")
    add("--tokens", help="how a text's are pooled: mean (default), last, first or all")
    add("--white", type=float, help="its value in deep images, as in 4095 for 12 bits")
    add(
        "--mean",
        type=_numbers,
        metavar="R,G,B",
        help="with --std and --size, your own preprocessing",
    )
    add("--std", type=_numbers, metavar="R,G,B", help="of each channel, after dividing by 255")
    add("--resize", type=int, help="the short side, before the middle is cut out (size / 0.875)")
    add("--pool", type=int, help="the side to which maps are averaged, or 0 for none (1)")
    add("--untrained", metavar="MODEL", help="the control, or none; by default fresh weights")
    add("--size", type=int, help="the images' side, for a function or a module (224)")
    add("--splits", type=int, help="the paper's splits (3), or a folder's folds (5)")
    add("--renders", type=int, help="images of each combination (2 for trifeature, 3 for navon)")
    add("--epochs", type=int, default=60, help="of each decoder (60)")
    add("--batch_size", type=int, default=32, help="images at once (32)")
    add("--seed", type=int, default=0, help="for the untrained weights and the folds (0)")
    add(
        "--out",
        default="probe",
        metavar="DIR",
        help="for the table, figure and activations (probe)",
    )
