"""What every command shares: its common options, its process settings, and how it reports a fault."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from data.errors import InputError


class Parser(argparse.ArgumentParser):
    """Options that are not given are left out, so that each default is stated once, by the Python function."""

    def __init__(self, module: str, description: str) -> None:
        super().__init__(f"python -m {module}", description=description, argument_default=argparse.SUPPRESS)
        name = module.rpartition(".")[2]
        add = self.add_argument_group("running").add_argument
        add("--out", type=Path, default=Path(f"isopyro_{name}"), metavar="DIR", help="default: %(default)s")
        add("--threads", type=int, metavar="N", help="default: all the cores that this job may use")
        add("--seed", type=int, metavar="N", help="of the random numbers (default: 0)")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see --help)\n")


def configure_process() -> None:
    """Settings that suit a process that is ours alone. They must come before NumPy and JAX are imported."""
    from platformdirs import user_cache_path

    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(user_cache_path("isopyro") / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # The cores are shared out among batches of loci, so no library needs threads of its own.
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        "PJRT_NPROC": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def run(parser: Parser, function: Callable[..., Any]) -> None:
    """Call `function` with the command line's options. A fault in them or in a file is one line and exit 1."""
    options = vars(parser.parse_args())
    configure_process()
    log = logging.getLogger("isopyro")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        function(**options)
    except (InputError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except KeyboardInterrupt:
        sys.exit("error: interrupted; earlier results are untouched")
    log.info("Results are in %s", options["out"])
