"""Builds the libFuzzer harnesses with clang, and runs each in turn from generated seeds.

What a run learns stays in BUILD/corpus for the next. An input that fails is saved in
BUILD/findings; to repeat it, give its path to BUILD/tests/fuzz/fuzz_NAME in an empty folder.
"""

import argparse
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import chat_seeds
import grammar_seeds
import model_seeds

ROOT = Path(__file__).resolve().parents[2]
SEEDS = {
    "gguf": model_seeds.gguf_seeds,
    "safetensors": model_seeds.safetensors_seeds,
    "tokenizer": model_seeds.tokenizer_seeds,
    "request": chat_seeds.request_seeds,
    "reply": chat_seeds.reply_seeds,
    "grammar": grammar_seeds.grammar_seeds,
}
CMAKE_FLAGS = [
    "-DCMAKE_C_COMPILER=clang",
    "-DCMAKE_BUILD_TYPE=Fuzz",
    "-DCMAKE_C_FLAGS_FUZZ=-O1",
    "-DSLUICE_CUDA=OFF",
    "-DSLUICE_SANITIZE=address,undefined,fuzzer-no-link",
]
FUZZER_FLAGS = ["-max_len=32768", "-timeout=20", "-malloc_limit_mb=512", "-print_final_stats=1"]
SHOWN_LINES = 80


def build(folder, names):
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *CMAKE_FLAGS], check=True)
    targets = [f"fuzz_{name}" for name in names]
    subprocess.run(["cmake", "--build", folder, "--target", *targets], check=True)


def write_seeds(name, corpus):
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(SEEDS[name](Path(scratch))):
            (corpus / f"seed-{number}").write_bytes(seed)


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name, folder, seconds, seed):
    """Prints what came of one harness, and returns whether it found nothing."""
    corpus, findings = folder / "corpus" / name, folder / "findings"
    write_seeds(name, corpus)
    findings.mkdir(exist_ok=True)
    command = [folder / "tests/fuzz" / f"fuzz_{name}", corpus, *FUZZER_FLAGS, f"-seed={seed}"]
    command += [f"-max_total_time={seconds}", f"-artifact_prefix={findings}/{name}-"]
    log_path, before = folder / f"{name}.log", children_cpu_seconds()
    # The readers' harnesses write files for every input, which is quickest in memory.
    with log_path.open("w") as log, tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        status = subprocess.run(command, cwd=scratch, stderr=log, check=False).returncode
    output = log_path.read_text(errors="replace")
    if status:
        report = [line for line in output.splitlines() if not re.match(r"#\d+\t", line)]
        print(*report[-SHOWN_LINES:], f"{name}: FAILED; see {log_path}", sep="\n")
        return False
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", output).groups()
    cpu = children_cpu_seconds() - before
    print(f"{name}: {int(runs):,} inputs, {cpu:.0f} s of CPU, {edges} edges, nothing found")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SEEDS)} (all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each harness (600)")
    parser.add_argument("--seed", type=int, default=0, help="of the mutations (0: a new one)")
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz", help="(build-fuzz)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SEEDS):
        parser.error(f"there is no harness named {min(unknown)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    names, folder = options.names or list(SEEDS), options.build.resolve()
    build(folder, names)
    passed = [fuzz(name, folder, options.seconds, options.seed) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
