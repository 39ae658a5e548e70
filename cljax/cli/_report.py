"""`cljax report`."""

import argparse
import shlex

from cljax._files import locate
from cljax.report._report import write_report


def report_command(args: argparse.Namespace) -> int:
    out = locate(args.out)
    tables = write_report(args.runs, out, args.name, args.order, args.tensorboard)
    print(f"{tables}\n\nTables and figures: {out}")
    if args.tensorboard:
        print(f"To explore them: tensorboard --logdir {shlex.quote(str(out / 'tensorboard'))}")
    return 0
