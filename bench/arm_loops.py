#!/usr/bin/env python3
"""Judges the inner loops of programs compiled for aarch64, with llvm-mca.

    arm_loops.py AOT_COMPILE FOLDER... [--cpu NAME]... [--llvm SUFFIX]

Each folder is one that `compare.py --keep` leaves. For a program with a matmul, the loop with the most multiplies is
shown, with the share of its cycles that those alone would take. Any other shows its longest loop. The spills are the
accesses to the stack frame in that loop, or in all the innermost ones that call nothing.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

TRIPS = 200


def output(*command, text=None):
    return subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True, check=True).stdout


def innermost_loops(listing):
    lines = [(int(at, 16), text) for at, text in re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?:(?://|<).*)?$", listing, re.MULTILINE)]
    branches = [(re.fullmatch(r"(?:b|b\.\w+|[ct]bn?z)\s.*0x([0-9a-f]+)", text), at) for at, text in lines]
    spans = [(int(match[1], 16), at) for match, at in branches if match and int(match[1], 16) <= at]
    for start, end in spans:
        loop = [re.sub(r"0x[0-9a-f]+$", ".", text) if re.match(r"b\b|[ct]bn?z|adr|ldr\s+\w+, 0x", text) else text
                for at, text in lines if start <= at <= end]
        calls = any(text.startswith(("ret", "bl")) for text in loop)
        if not calls and not any(start < other <= its_end < end for other, its_end in spans):
            yield loop


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("compiler")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--cpu", action="append")
    parser.add_argument("--llvm", default="", help="what the tools' names end with, such as -19")
    parser.add_argument("--show", action="store_true", help="print the loops")
    options = parser.parse_args()

    def cycles(cpu, loop):
        command = f"llvm-mca{options.llvm}", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TRIPS}"
        return int(re.search(r"Total Cycles:\s+(\d+)", output(*command, text="\n".join(loop)))[1]) / TRIPS

    def multiplies(loop):
        return [text for text in loop if text.startswith(("fmla", "sdot"))]

    def spills(loop):
        """A large frame's prologue stores a zero to each page, which is none."""
        return sum(bool(re.search(r"\[(sp|x29)", text)) and "wzr, [sp" not in text for text in loop)

    for folder in options.folders:
        for cpu in options.cpu or ["neoverse-n1", "apple-m1"]:
            flags = [next(folder.glob("*.mlir")), "--target", "aarch64-unknown-linux-gnu", "--cpu", cpu]
            flags += [word for file in folder.glob("weights.*") for word in ("--weights", file)]
            with tempfile.TemporaryDirectory() as scratch:
                output(options.compiler, *flags, "--name", "model", "-o", f"{scratch}/model.o")
                dump = f"llvm-objdump{options.llvm}", "-d", "--no-show-raw-insn", "--mattr=+dotprod", f"{scratch}/model.o"
                loops = list(innermost_loops(output(*dump)))
            if "matmul:" in output(options.compiler, "explain", *flags):
                loop = max(loops, key=lambda loop: len(multiplies(loop)))
                # With operands that nothing writes, only the pipes hold the multiplies back.
                alone = [re.sub(r"v\d+", f"v{i % 30}", re.sub(r"v\d+", "v31", text), count=1) for i, text in enumerate(multiplies(loop))]
                figures = f"{len(alone)} multiplies, {cycles(cpu, alone) / cycles(cpu, loop):.0%} bound by them, {spills(loop)} spills"
            else:
                loop = max(loops, key=len)
                figures = f"{sum(map(spills, loops))} spills in {len(loops)} loops"
            print(f"{folder.name:28}{cpu:13}{len(loop):4} instructions, {cycles(cpu, loop):6.1f} cycles, {figures}")
            if options.show:
                print(*loop, sep="\n")


if __name__ == "__main__":
    main()
