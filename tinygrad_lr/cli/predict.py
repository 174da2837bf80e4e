"""`tinygrad-lr predict`"""

import argparse
import csv
import io
import sys

from . import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `predict`."""
    parser.add_argument("model", help="a file written by `tinygrad-lr train --save`")
    files.add_arguments(parser)
    parser.add_argument("--output", metavar="FILE", help="write the CSV here, and do not print it")


def run(args: argparse.Namespace) -> None:
    """Write a CSV with one prediction for each row of the table."""
    from ..tables import Model
    from ..tables.cells import as_text

    files.check_output(args.output, args.file, args.model)
    model = Model.load(args.model)
    table = files.read(args, model.learned)
    predictions = model.predict(table)
    files.print_notes(table)
    names = [as_text(target["name"]) for target in model.targets]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    if model.classes:
        labels = [as_text(label) for label in model.classes]
        writer.writerow([names[0] if len(names) == 1 else "class", "probability"])
        best = zip(predictions.argmax(axis=1), predictions.max(axis=1))
        writer.writerows((labels[i], f"{probability:.4f}") for i, probability in best)
    else:
        writer.writerow(names)
        # Seven digits of what varies, after those that all of a target's values share.
        formats = [
            f".{min(17, 6 + len(str(int(abs(t['mean']) / t['scale']))))}g" for t in model.targets
        ]
        writer.writerows(map(format, row, formats) for row in predictions)
    if args.output:
        files.write(args.output, text.getvalue().encode())
    else:
        sys.stdout.write(text.getvalue())
