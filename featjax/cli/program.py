"""The `featjax` command, and the main that the absl launchers share."""

import argparse
import importlib
import logging
import os
import re
import sys
import textwrap
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from absl import flags
from absl.flags import argparse_flags

import featjax
from featjax.base import checks, code
from featjax.cli import arguments, stoppable
from featjax.experiment import configuration, definition
from featjax.experiment.definition import built_in

if TYPE_CHECKING:
    from featjax.experiment.settings import Settings

_EXAMPLES = """\
examples:
  featjax check
  featjax list
  featjax run rule_space
  featjax run rule_space --preset=paper --config.seeds=4 --workdir=runs/paper
  featjax run rule_space --config=my_config.py
  featjax run binary_tradeoff --sweep.negative_slope=0,0.2
  featjax run vision_correlation --shard=3/16
  featjax run my_study.py --preset=smoke
  featjax run vision_correlation --dry_run
  featjax report runs/rule_space
  featjax compare model.npy brain.mat --method=spearman --out=table.csv
  featjax evaluate models.mat --data=brains.mat
  featjax encode probe/ --data=voxels/
  featjax behaviour trials.csv --subject=id --inputs=size,hue --target=answer --response=key
  featjax infer recordings.csv --task=norms.csv
  featjax probe timm/resnet18.a1_in1k photos/ --labels=labels.csv
  featjax decode activations.npy labels.csv
  featjax export trifeature images/
"""
_OVERRIDES = """\
Change any setting with --config.KEY=VALUE, as in --config.seeds=4 or --config.hidden=32,32.
Sweep any with --sweep.KEY=A,B,C, as in --sweep.steps=500,1000 or --sweep.hidden='(8,8),(32,32)'.
`featjax list EXPERIMENT` shows the settings. Repeating a command resumes its run, and with more
seeds, splits or swept values it computes only what is new.
"""


def _fail(message: str) -> NoReturn:
    print(f"featjax: {message}", file=sys.stderr)
    sys.exit(2)


class _Parser(argparse_flags.ArgumentParser):
    """The parser of the command and the launchers. It puts each --config.KEY=VALUE in
    `overrides`, and each --sweep.KEY=VALUES in `swept`."""

    def __init__(
        self, inherited_absl_flags: flags.FlagValues | None = None, **options: object
    ) -> None:
        options |= {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
        super().__init__(inherited_absl_flags=inherited_absl_flags, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e-3 and -1,1 are values too.

    def parse_known_args(self, args: Any = None, namespace: object = None) -> Any:
        try:
            words = flags.FLAGS.read_flags_from_files(args)
        except flags.Error as error:
            _fail(str(error))
        # Only a parser that runs experiments takes settings, and a bare flag switches one on.
        takes_settings = self.get_default("dry_run") is not None
        names = sorted({word.partition("=")[0] for word in words}) if takes_settings else []
        overrides = [name for name in names if name.startswith("--config.")]
        swept = [name for name in names if name.startswith("--sweep.")]
        for name in overrides:
            self.add_argument(name, dest=name, nargs="?", const="True", help=argparse.SUPPRESS)
        for name in swept:
            self.add_argument(name, dest=name, help=argparse.SUPPRESS)
        options, rest = super().parse_known_args(words, namespace)
        for group, given in {"overrides": overrides, "swept": swept}.items():
            texts = {name.partition(".")[2]: getattr(options, name) for name in given}
            vars(options).setdefault(group, texts)
        return options, rest

    def error(self, message: str) -> NoReturn:
        _fail(f"{message}. See `{self.prog} --help`.")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", help="smoke (seconds), quick (the default) or paper")
    parser.add_argument(
        "--config", metavar="FILE[:PRESET]", help="a Python file that defines get_config"
    )
    parser.add_argument("--workdir", metavar="DIR", help="the run folder (runs/EXPERIMENT)")
    parser.add_argument(
        "--cache_dir", metavar="DIR", help="where trained models and libraries are kept"
    )
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="only print what is left to do, and its time, memory and disk",
    )
    parser.add_argument(
        "--shard",
        metavar="I/N",
        help="do only the Ith of N shares, at any time; the last to finish writes the report",
    )
    cluster = parser.add_argument_group("several processes", "Slurm and TPU pods are detected.")
    cluster.add_argument("--distributed", action="store_true", help="share the run among them")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="the first one's address")
    cluster.add_argument("--processes", metavar="N", type=int, help="how many there are")
    cluster.add_argument("--process_id", metavar="I", type=int, help="this one's number, from 0")
    cluster.add_argument(
        "--local_device_ids",
        metavar="I,J",
        type=lambda text: [int(word) for word in text.split(",")],
        help="this one's GPUs; with a coordinator on 127.0.0.1, by default the one of its number",
    )
    parser.epilog = _OVERRIDES


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="featjax", description=featjax.__doc__, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"featjax {featjax.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )

    listing = command("list", "show the experiments, or one experiment's settings")
    listing.add_argument("experiment", nargs="?", help="show its settings in each preset")
    run = command("run", "run an experiment, or resume it, and write its report")
    run.add_argument(
        "experiment", help=f"{', '.join(definition.config_files())}, or your own FILE.py"
    )
    _add_run_options(run)
    report = command("report", "redo a run's claims, figures and page from its stored results")
    report.add_argument("workdir", metavar="DIR", help="a run folder")
    report.add_argument("--experiment", metavar="FILE.py", help="needed if it is your own")
    check = command("check", "test this machine's results against the equations, and time it")
    check.add_argument(
        "--benchmark",
        action="store_true",
        help="time the paper's grid, online learning and AlexNet, in one table to share",
    )
    arguments.add_compare(command("compare", "compare representations by RSA or CKA"))
    arguments.add_evaluate(
        command("evaluate", "test models against subjects, with a noise ceiling")
    )
    arguments.add_encode(command("encode", "predict subjects' responses from every layer"))
    arguments.add_behaviour(command("behaviour", "find the learner that predicts people's trials"))
    arguments.add_infer(command("infer", "find the rules that could have made some recordings"))
    arguments.add_probe(command("probe", "decode and compare every layer of a model"))
    arguments.add_decode(command("decode", "decode labels from activations"))
    arguments.add_export(command("export", "write an image dataset as PNG files and labels.csv"))
    return parser


def _list(experiment: str | None) -> None:
    if experiment is None:
        for name in definition.config_files():
            print(f"{name}\n{textwrap.indent(definition.description(name), '    ')}\n")
        print(
            "Each has the presets smoke (seconds), quick (the default) and paper (published size)."
        )
        return
    import pandas as pd  # Slow to import, and the list of experiments does without it.

    from featjax.cli import output

    listed = experiment if built_in(experiment) else definition.find(experiment)
    configs = [configuration.get_config(listed, preset) for preset in configuration.PRESETS]
    columns = [dict(configuration.flatten(config)) for config in configs]
    print(f"{definition.description(listed) if isinstance(listed, str) else listed.description}\n")
    rows = [(key, *(str(column[key]) for column in columns)) for key in columns[0]]
    output.show(pd.DataFrame(rows, columns=["key", *configuration.PRESETS]), names=4)
    print(f"\nThe keys are explained in {definition.config_files().get(experiment, experiment)}")
    if isinstance(listed, str):
        print(f"and in {Path(featjax.__file__).parent / 'studies/defaults.py'}")


def _run(name: str, options: argparse.Namespace) -> None:
    experiment = name if built_in(name) else definition.find(name)
    with code.errors_explained(name, "experiment"):
        _start(experiment, options)


def _start(experiment: definition.ExperimentOrName, options: argparse.Namespace) -> None:
    from featjax.experiment import runner  # Slow to import.

    preset = options.preset
    if options.config is None:
        config = configuration.get_config(experiment, *([] if preset is None else [preset]))
    else:
        path = options.config
        head, colon, tail = path.rpartition(":")
        if colon and head.endswith(".py"):
            if preset not in (None, tail):
                raise checks.InputError(f"--preset is {preset!r}, but --config names {tail!r}.")
            path = head
            preset = tail
        config = configuration.read_file(Path(path).expanduser(), preset)
    asked = _with_flags(experiment, config, options)
    cluster = options.coordinator, options.processes, options.process_id, options.local_device_ids
    if any(value is not None for value in cluster) and not options.distributed:
        raise checks.InputError("--coordinator and the flags that go with it need --distributed.")
    runner.checked_shard(options.shard, options.distributed)
    arguments = experiment, asked.config, options.workdir
    keywords = {"cache_dir": options.cache_dir, "sweep": asked.sweep}
    if options.dry_run:
        if sys.stderr.isatty():
            print("Timing a sample of the work...", file=sys.stderr)
        print(featjax.dry_run(*arguments, **keywords))
    elif options.distributed:
        _run_distributed(lambda: featjax.run(*arguments, **keywords, distributed=True), cluster)
    elif result := featjax.run(*arguments, **keywords, shard=options.shard):
        _show(result)
    else:
        print(
            f"Shard {options.shard} is done, and others are not. The last of them writes the "
            "report, and so does the same command without --shard."
        )


def _with_flags(
    experiment: definition.ExperimentOrName, config: Any, options: argparse.Namespace
) -> "Settings":
    """A config and its sweep, as the flags override them."""
    from featjax.experiment import settings  # Slow to import.

    schema = configuration.Schema(experiment)
    values, sweep = settings.split_off_sweep(schema, config)
    values |= {key: schema.parse(key, text) for key, text in options.overrides.items()}
    sweep |= {key: settings.parse_values(schema, key, x) for key, x in options.swept.items()}
    if both := [key for key in sweep if key in options.overrides]:
        raise checks.InputError(
            f"{both[0]} is swept, so --config.{both[0]} would do nothing. Use --sweep.{both[0]}."
        )
    return settings.Settings.of(experiment, values, sweep)


def _run_distributed(run: Callable[[], "featjax.Result"], cluster: Sequence[Any]) -> None:
    from featjax.sweeps import hosts  # Slow to import.

    def work() -> None:
        result = run()
        if hosts.Hosts.joined().first:
            _show(result)

    hosts.start(*cluster)
    try:
        _run_reporting_errors(work)
    except BaseException as error:
        if not isinstance(error, SystemExit):
            traceback.print_exc()
        # An ordinary exit would wait for the other processes, which are waiting for this one.
        sys.stderr.flush()
        os._exit(getattr(error, "code", 1))


def _report(options: argparse.Namespace) -> None:
    from featjax.experiment import result  # Slow to import, and `list` and `--help` do without it.

    _show(result.report(options.workdir, options.experiment))


def _show(result: "featjax.Result") -> None:
    print(f"\n{result}\n\nReport: {(result.workdir / 'report.html').absolute()}")


def _show_warning(message: object, category: type, *_: object, **__: object) -> None:
    print(f"{'' if category is checks.Note else 'warning: '}{message}", file=sys.stderr)


def _run_reporting_errors(action: Callable[[], None], resumable: bool = True) -> None:
    """Runs `action`, turning what is not featjax's fault into a line or two."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # Not every console can print γ.
    try:
        advice = " Finished work is kept: repeat the command to resume." if resumable else ""
        with stoppable(advice), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.simplefilter("always", checks.Note)
            action()
            sys.stdout.flush()
    except checks.InputError as error:
        _fail(str(error))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _fail(f"{error.strerror or error}{where}. Mend that and repeat the command to go on.")


def main(argv: Sequence[str] | None = None) -> None:
    """The `featjax` command."""
    parser = _parser()
    options = parser.parse_args(sys.argv[1:] if argv is None else argv)
    actions = {
        None: parser.print_help,
        "list": lambda: _list(options.experiment),
        "run": lambda: _run(options.experiment, options),
        "report": lambda: _report(options),
    }
    if options.command in actions:
        _run_reporting_errors(actions[options.command])
    else:
        name = f"featjax.cli.{options.command}"
        _run_reporting_errors(
            lambda: importlib.import_module(name).main(options),
            resumable=options.command in ("behaviour", "infer"),
        )


def launch(experiment: str) -> None:
    """Runs `experiment` as an absl program, with the flags of `featjax run` and absl's own."""
    from absl import app  # It defines flags, and sets up logging.

    logging.getLogger("fontTools").setLevel(logging.WARNING)  # It logs 100 lines for each PDF.
    parser = _Parser(
        flags.FLAGS,
        description=definition.description(experiment) if built_in(experiment) else None,
    )
    _add_run_options(parser)
    app.run(
        lambda options: _run_reporting_errors(lambda: _run(experiment, options)),
        flags_parser=lambda argv: parser.parse_args(argv[1:]),
    )
