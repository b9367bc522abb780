"""Times Pullback beside its peers, after checking that their answers agree."""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from importlib.metadata import version

from bench import arrays, chain, from_c, gpu, growth, litert, nd4j, ranks
from bench.gpu_sides import torch_device
from bench.report import Table, as_json, as_markdown, describe_machine
from bench.sections import SECTIONS, compare
from bench.worker import ComparisonError
from bench.workloads import WORKLOADS

TOPICS = [*SECTIONS, "arrays", "chain", "growth", "ranks"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    names = [*dict.fromkeys([*TOPICS, *gpu.TITLES, *WORKLOADS])]
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        choices=names,
        metavar="NAME",
        help=f"sections, workloads or both: {', '.join(names)}",
    )
    parser.add_argument(
        "--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2"
    )
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    parser.add_argument(
        "--device",
        default="cpu",
        help=f'"cuda" times a GPU beside PyTorch, in the sections {", ".join(gpu.TITLES)}',
    )
    parser.add_argument(
        "--profile", type=int, default=0, metavar="N", help="on a GPU, list the N slowest steps"
    )
    arguments = parser.parse_args()
    known = [*TOPICS, *WORKLOADS] if arguments.device == "cpu" else [*gpu.TITLES, *gpu.MODELS]
    if unknown := [name for name in arguments.only if name not in known]:
        parser.error(f"{unknown[0]} is not measured on the device {arguments.device}")
    if min(arguments.threads) < 1:
        parser.error("--threads must be 1 or more")
    return arguments


def export_missing(names: list[str]) -> None:
    workloads = [WORKLOADS[name] for name in names]
    for workload in workloads:
        if workload.samediff and not workload.samediff_path.exists():
            nd4j.write_model(workload.name, workload.samediff_path)
    litert.fetch_missing([workload for workload in workloads if workload.tflite])
    files = {w.onnx_path: w.name for w in workloads if not (w.in_code or w.samediff or w.tflite)}
    missing = [name for path, name in files.items() if not path.exists()]
    if missing:
        command = [sys.executable, "-m", "bench.models", *missing]
        subprocess.run(command, stdout=sys.stderr, check=True)


def measure(section: str, threads: int, names: list[str], rounds: int, duration: float) -> Table:
    table = Table(section, threads)
    for name in names:
        print(f"{section}, threads={threads}: {name}", file=sys.stderr)
        try:
            row = compare(SECTIONS[section], WORKLOADS[name], threads, rounds, duration)
            table.rows.append(row)
        except ComparisonError as error:
            table.failures[name] = str(error)
    return table


def measure_gpu(arguments: argparse.Namespace) -> int:
    rounds, results = 1 if arguments.quick else 3, []
    if not arguments.json:
        print(
            f"Pullback on {arguments.device}, beside PyTorch {version('torch')} eager at its "
            f"defaults on {torch_device(arguments.device)}.\nA time is the median of {rounds} "
            "alternating rounds, from the host's arrays to the answer on the host.\n",
            flush=True,
        )
    for section in gpu.measure(arguments.device, arguments.only, rounds, arguments.profile):
        results += section
        if not arguments.json:
            print(gpu.as_markdown(section, arguments.profile), flush=True)
    if arguments.json:
        print(json.dumps([*map(asdict, results)], indent=2))
    return 1 if any(result.failure for result in results) else 0


def main() -> int:
    arguments = parse_arguments()
    if arguments.device != "cpu":
        return measure_gpu(arguments)
    asked = [name for name in TOPICS if name in arguments.only]
    usual = [name for name, section in SECTIONS.items() if not section.on_request]
    sections = [name for name in SECTIONS if name in (asked or usual)]
    names = [name for name in WORKLOADS if name in arguments.only] or list(WORKLOADS)
    rounds, duration = (2, 0.1) if arguments.quick else (5, 0.2)
    chosen = {s: [name for name in names if SECTIONS[s].batch(WORKLOADS[name])] for s in sections}
    export_missing([name for name in names if any(name in some for some in chosen.values())])
    if not arguments.json:
        print(
            f"{describe_machine()}. A time is the median of {rounds} alternating rounds, ± half "
            "their range.\nMemory is the peak above the interpreter, the imports and the data.\n"
        )
    tables = []
    for section, workloads in chosen.items():
        for threads in arguments.threads if workloads else ():
            tables.append(measure(section, threads, workloads, rounds, duration))
            if not arguments.json:
                print(as_markdown(tables[-1]), flush=True)
    report = as_json(tables)
    if chosen.get("jacobian"):
        report["jacobian_from_c"] = from_c.time_jacobian(calls=10_000)
        if not arguments.json:
            print(from_c.as_sentence(report["jacobian_from_c"]), flush=True)
    for threads in arguments.threads if "arrays" in asked or not arguments.only else ():
        rows = arrays.measure(threads, rounds, duration / 4)
        report.setdefault("arrays", []).append({"threads": threads, "rows": [*map(asdict, rows)]})
        if not arguments.json:
            print(arrays.as_markdown(rows, threads), flush=True)
    if "chain" in asked or not arguments.only:
        report["chain"] = chain.measure(rounds)
        if not arguments.json:
            print(chain.as_sentence(report["chain"]), flush=True)
    if "growth" in asked or not arguments.only:
        export_missing(sorted({name for pair in growth.PAIRS for name, _ in pair}))
        grown = growth.measure(rounds, duration)
        report["growth"] = [*map(asdict, grown)]
        if not arguments.json:
            print(growth.as_markdown(grown), flush=True)
    if "ranks" in asked or not arguments.only:
        report["ranks"] = ranks.measure(rounds)
        if not arguments.json:
            print(ranks.as_sentence(report["ranks"]), flush=True)
    if arguments.json:
        print(json.dumps(report, indent=2))
    return 1 if any(table.failures for table in tables) else 0


if __name__ == "__main__":
    sys.exit(main())
