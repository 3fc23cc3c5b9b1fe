"""Run benchmark suites, and print a Markdown table for each."""

import argparse
import os
import resource
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Settings

SUITES = {
    "features": "every format, solver, step, analysis and output, through each interface, small and large",
    "jobs": "the large jobs, with their memory, error and floor",
    "clusters": "two threads beside one and two workers, and the peers on two workers",
    "everyday": "the estimator, imputing, a CSV of 1 GB and genotypes, each beside its usual tool",
    "atlas": "raw counts to components in 1 GB, on a store that you give",
    "solvers": "auto beside each forced solver",
    "budgets": "the measured peak beside the plan and the budget",
    "scaling": "the large jobs at ten times the rows",
    "start": "whole processes",
    "traffic": "the bytes that workers send",
}
ADDRESS_SPACE = 20 * 2**30


def main() -> None:
    listed = "\n".join(f"  {name:<9}{text}" for name, text in SUITES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default all")
    parser.add_argument("-k", dest="pattern", default="", help="only the rows that match this regular expression")
    parser.add_argument("--seed", type=int, default=0, help="it changes the values, and the shapes of `features`")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="time `features` through the functions alone")
    parser.add_argument("--store", type=Path, help="the data for `atlas`")
    parser.add_argument("--folder", type=Path, help="keep the data here for the next run")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    warnings.simplefilter("ignore")
    os.environ |= {"PYTHONWARNINGS": "ignore", "MPLBACKEND": "agg"}
    with tempfile.TemporaryDirectory(prefix="bigpca-bench-") as temporary:
        (folder := (args.folder or Path(temporary)).absolute()).mkdir(parents=True, exist_ok=True)
        for name in args.suites or SUITES:
            print(f"\n## {name}\n", flush=True)
            import_module(f"benchmarks.{name}").run(
                Settings(folder, args.pattern, args.seed, args.repeats, args.quick, args.store)
            )


if __name__ == "__main__":
    main()
