"""The script for spark-submit, which the wheel installs as `spilljoin-spark.py`."""

import argparse
import json
import sys
from typing import NamedTuple

from .. import _native
from .._errors import Error, UsageError
from ._driver import run_cluster_join


class CommandLine(NamedTuple):
    arguments: tuple[str, ...]

    def create_request(self) -> _native.JoinRequest:
        return _native.JoinRequest.from_command_line(self.arguments)


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="spark-submit [SPARK FLAGS] %(prog)s LEFT RIGHT --on KEYS -o DIRECTORY [FLAGS]",
        description="Joins two tables on a Spark cluster, and prints the statistics as JSON. "
        "It takes these flags and those of `spilljoin --help`; --memory is each task's budget.",
        allow_abbrev=False,
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in the output directory")
    parser.add_argument("--split-size", metavar="SIZE", help="about how much input a map task reads")
    parser.add_argument("--partitions", metavar="N", type=int, help="the number of reduce tasks")
    flags, arguments = parser.parse_known_args()

    from pyspark import SparkContext

    with SparkContext.getOrCreate() as context:
        try:
            stats = run_cluster_join(
                context, CommandLine(tuple(arguments)), flags.overwrite, flags.split_size, flags.partitions
            )
        except Error as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, UsageError) else 1
    for warning in stats["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(json.dumps(stats, indent=2))
    return 0
