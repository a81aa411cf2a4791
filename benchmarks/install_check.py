"""Install the last commit as a stranger would, and train on DATA from outside the checkout.

    python benchmarks/install_check.py DATA

It installs a wheel with all its dependencies into a new environment, and then the same commit from
a git URL. Each trains for a few steps and must write its report. So must a run whose environment
and empty home are read-only, which needs Linux's `unshare`. Everything is deleted afterwards.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STEPS = 3
CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR")
# Mounts hold for root too, who ignores permissions. These end with their private namespace.
READ_ONLY = """
for folder in "$1" "$2"; do
    mount --bind -o ro "$folder" "$folder" && test ! -w "$folder" || exit 99
done
shift 2
exec "$@"
"""


class Trial:
    def __init__(self, scratch: Path, data: Path) -> None:
        self.scratch, self.data = scratch, data
        self.environment = scratch / "environment"
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.run(sys.executable, "-m", "venv", self.environment)

    def run(self, *words: str | Path) -> None:
        subprocess.run(words, cwd=self.scratch, env=self.variables, check=True)

    def pip(self, *words: str | Path) -> None:
        self.run(self.environment / "bin" / "pip", "--quiet", *words)

    def train(
        self, name: str, *flags: str | Path, home: str, read_only: bool = False
    ) -> subprocess.CompletedProcess[bytes]:
        """A short run into the folder `name`."""
        print(f"\n== {name}", flush=True)
        folder = self.scratch / home
        folder.mkdir(exist_ok=True)
        variables = {k: v for k, v in self.variables.items() if k not in CACHE_VARIABLES}
        words = [self.environment / "bin" / "maskwright", "train", self.data, "--out", name]
        words += [f"--steps={STEPS}", *flags]
        if read_only:
            private = ["unshare", "--map-root-user", "--mount"]
            words = [*private, "sh", "-c", READ_ONLY, "sh", self.environment, folder, *words]
        variables["HOME"] = str(folder)
        done = subprocess.run(words, cwd=self.scratch, env=variables, stderr=subprocess.PIPE)
        print(done.stderr.decode(errors="replace"), flush=True)
        return done

    def writes_report(self, name: str, *flags: str | Path, home: str, read_only=False) -> bool:
        status = self.train(name, *flags, home=home, read_only=read_only).returncode
        report = self.scratch / name / "report.html"
        return status == 0 and report.is_file() and "data:image/jpeg" in report.read_text("utf-8")


def check(trial: Trial) -> dict[str, bool]:
    clone = trial.scratch / "clone"
    trial.run("git", "clone", "--quiet", ROOT, clone)
    trial.pip("wheel", "--no-deps", "--wheel-dir", trial.scratch, clone)
    shutil.rmtree(clone)
    trial.pip("install", "--no-compile", *trial.scratch.glob("*.whl"))
    passed = {"from a wheel": trial.writes_report("wheel", home="home")}

    # Whatever the first run cached beside the code goes too.
    trial.pip("uninstall", "--yes", "maskwright")
    for leftover in trial.environment.glob("lib/*/site-packages/maskwright"):
        shutil.rmtree(leftover)
    trial.pip("install", "--no-deps", f"git+{ROOT.as_uri()}")

    locked = {"home": "empty-home", "read_only": True}
    weights = next((trial.scratch / "home").rglob("model.safetensors"), "none")
    passed["read-only"] = trial.writes_report("read-only", "--backbone-weights", weights, **locked)
    refused = trial.train("no-weights", **locked)
    last_line = refused.stderr.strip().rpartition(b"\n")[2]
    is_advice = last_line.startswith(b"error: ") and b"--backbone-weights" in last_line
    passed["read-only, with nowhere to download to"] = refused.returncode == 1 and is_advice
    passed["from a git URL"] = trial.writes_report("git", home="home")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="any dataset that `maskwright train` reads")
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory(prefix="maskwright-install-") as scratch:
        passed = check(Trial(Path(scratch), data))
    print()
    for name, ok in passed.items():
        print(f"{'passed' if ok else 'FAILED'}: {name}")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
