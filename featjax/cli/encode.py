"""`featjax encode`, which is `featjax evaluate` by ridge regression."""

from argparse import Namespace

from featjax.cli import evaluate


def main(options: Namespace) -> None:
    encoder = {"folds": options.folds, "neighbours": options.neighbours}
    if options.groups == "none":
        encoder["groups"] = False
    passed = {"method": "encoding", "encoder": encoder, "resample": options.resample}
    evaluate.run(options, "encoding", "activations", **passed)
